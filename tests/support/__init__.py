"""Helpers that several test files share. No test file imports another."""

import json
import os
import shutil
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PATIENCE = 600  # seconds after which a wait is taken to be stuck. No test relies on it to pass.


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


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
    return value
