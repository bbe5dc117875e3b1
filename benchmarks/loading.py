"""Time and memory of loading a growing image folder: python -m benchmarks.loading [FOLDER]

FOLDER has train/ and test/. Without one, it is 60,000 images of noise in CIFAR-100's shape.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from spaces.experiment import DataOptions
from trainers.data.catalog import load_dataset

SHARES = (10, 3, 1)  # every tenth image, every third, all


def load(folder: str) -> None:
    started = time.perf_counter()
    data = load_dataset(folder, DataOptions(base_classes=2))
    count, _ = len(data.train) + len(data.read_test()), data.fingerprint
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{count:6} images {time.perf_counter() - started:6.2f} s {peak:5.0f} MiB", end="")


def noise(folder: Path) -> Path:
    rng = np.random.default_rng(0)
    for number in range(60_000):
        file = folder / ("train" if number < 50_000 else "test") / f"{number % 100}/{number}.png"
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(256, size=(32, 32, 3), dtype=np.uint8)).save(file)
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path)
    given = parser.parse_args().folder
    with tempfile.TemporaryDirectory() as scratch:
        whole = given.resolve() if given else noise(Path(scratch, "noise"))
        files = sorted([*whole.glob("train/*/*"), *whole.glob("test/*/*")])
        for step in SHARES:
            folder = Path(scratch, f"every-{step}")
            for file in files[::step]:
                (link := folder / file.relative_to(whole)).parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(file)
            for which in ("first:", "   second:"):
                print(which, end=" ", flush=True)
                code = f"from benchmarks.loading import load; load({str(folder)!r})"
                environment = os.environ | {"SEARCH_CACHE": f"{scratch}/cache"}
                subprocess.run([sys.executable, "-c", code], env=environment, check=True)
            print()


if __name__ == "__main__":
    main()
