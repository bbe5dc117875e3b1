"""Small dataset folders, and changes to them."""

import shutil
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn import datasets

load_digits = cache(datasets.load_digits)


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


def write_class_folders(root, sizes, start=0, step=1):
    """Digits as `root/<digit>/`, with this many images of each, from its `start`-th on.

    They are in the order of their writers, so only a `step` gives two folders of the same kind.
    """
    digits = load_digits()
    for label, size in sizes.items():
        images = (digits.images[digits.target == label] * 15).astype("uint8")
        (folder := Path(root) / f"digit {label}").mkdir(parents=True, exist_ok=True)
        for number in range(start, start + step * size, step):
            Image.fromarray(images[number]).save(folder / f"{number:03}.png")
    return Path(root)


def write_numbered_folders(root):
    """Classes whose names sort otherwise as text than as numbers."""
    digits = load_digits()
    for label, (name, size) in enumerate({"1": 20, "2": 20, "10": 20, "4": 12, "11": 12}.items()):
        (folder := Path(root, name)).mkdir(parents=True)
        for number, image in enumerate(digits.images[digits.target == label][:size]):
            Image.fromarray((image * 15).astype("uint8")).save(folder / f"{number:02}.png")
    return Path(root)


def swap(first, second):
    aside = first.rename(first.with_name("aside"))
    second.rename(first)
    aside.rename(second)


def without_lists(folder, new=("four", "six"), keep=5):
    shutil.rmtree(folder / "index_list")
    for name in new:
        for file in sorted((folder / "train" / name).iterdir())[keep:]:
            file.unlink()
    return folder


def write_noise(root, counts, side=8):
    """Random images as `root/<key>/<n>.png`. They depend on the key's last part alone."""
    for key, count in counts.items():
        (folder := Path(root, key)).mkdir(parents=True, exist_ok=True)
        rng = np.random.default_rng([*folder.name.encode(), count])
        for number in range(count):
            pixels = rng.integers(0, 256, (side, side, 3), np.uint8)
            file = folder / f"{folder.name}{count}_{number:02}.png"
            Image.fromarray(pixels).save(file, compress_level=0)  # noise does not compress
    return Path(root)
