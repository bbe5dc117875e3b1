import json
import os
import shutil
import time
from pathlib import Path

import pytest
from PIL import Image
from sklearn.datasets import load_digits

ROOT = Path(__file__).parents[1]


def require_program(name, *more_folders):
    """Its path. Without it a test is skipped, except in CI, where nothing may go untested."""
    path = shutil.which(name, path=os.pathsep.join([*map(str, more_folders), os.environ["PATH"]]))
    if path is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{name} is not installed")
    return Path(path)


def reference(kind):
    """Run the test on each reference entry of this kind, as (inputs, outputs)."""
    entries = json.loads((ROOT / "tests/vectors/reference.json").read_text())["entries"]
    cases = [
        pytest.param(e["inputs"], e["outputs"], id=e["id"]) for e in entries if e["kind"] == kind
    ]
    assert cases
    return pytest.mark.parametrize(("inputs", "outputs"), cases)


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.1)
    return value


def write_digits_folder(root):
    digits = load_digits()
    names = ["zero", "one", "two", "three", "four", "five", "six", "seven"]
    for label, name in enumerate(names):
        images = (digits.images[digits.target == label] * 15).astype("uint8")
        for split, part in (("train", images[:30]), ("test", images[30:40])):
            (root / split / name).mkdir(parents=True)
            for number, image in enumerate(part):
                Image.fromarray(image).save(root / split / name / f"{number:02}.png")
    (root / "index_list").mkdir()
    for number, (classes, count) in enumerate(
        [(names[:4], 30), (names[4:6], 5), (names[6:], 5)], 1
    ):
        lines = [f"train/{name}/{i:02}.png\n" for name in classes for i in range(count)]
        (root / "index_list" / f"session_{number}.txt").write_text("".join(lines))
    return root


def swap(first, second):
    aside = first.rename(first.with_name("aside"))
    second.rename(first)
    aside.rename(second)
