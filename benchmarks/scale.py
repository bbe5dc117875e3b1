"""Time and memory of fit, learn and predict on growing folders: python -m benchmarks.scale [N …]

The images are small and the backbone is tiny, so the figures are those of all that surrounds it.
"""

import argparse
import os
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
from PIL import Image

SIZES = (10_000, 30_000, 100_000)
CLASSES, SIDE, LEARNED = 20, 32, 100
FIT = ("--backbone", "./backbone", "--workers", "1", "--time", "0.001s")  # no time to fine-tune
WRITE_BACKBONE = (
    "import pathlib; from tests.support.published import write_published; "
    "write_published('timm-vit', pathlib.Path({!r}))"
)


def write_images(folder: Path, numbers: range) -> None:
    """Each class is a faint pattern of its own, under noise that no two images share."""
    patterns = np.random.default_rng(0).integers(96, 160, (CLASSES, 4, 4, 3))
    patterns = patterns.repeat(SIDE // 4, 1).repeat(SIDE // 4, 2)
    for number in numbers:
        noise = np.random.default_rng(number).integers(-96, 96, (SIDE, SIDE, 3))
        file = folder / f"class {number % CLASSES}" / f"{number}.png"
        file.parent.mkdir(parents=True, exist_ok=True)
        pixels = (patterns[number % CLASSES] + noise).astype(np.uint8)
        Image.fromarray(pixels).save(file, compress_level=0)


def computed_since(started: float, part: Path) -> int:
    with closing(sqlite3.connect(part / "cache.db")) as index:
        query = "SELECT count(*) FROM Cache WHERE store_time >= ?"
        return int(index.execute(query, [started]).fetchone()[0])


def measure(images: int, step: str, scratch: Path, *arguments: str) -> None:
    """Print a row. The memory is that of the command's largest process."""
    environment = os.environ | {"SEARCH_CACHE": str(scratch / "cache")}
    environment.pop("SEARCH_STORAGE", None)
    started, log = time.time(), scratch / "log"
    with log.open("w") as output:
        command = [sys.executable, "-m", "search", *arguments]
        process = subprocess.Popen(
            command, cwd=scratch, env=environment, stdout=output, stderr=output
        )
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(log.read_text())
    seconds, cpu_seconds = time.time() - started, usage.ru_utime + usage.ru_stime
    pixels, features = (
        computed_since(started, scratch / "cache" / p) for p in ("pixels", "features")
    )
    print(
        f"{images},{step},{seconds:.1f},{cpu_seconds:.1f},{usage.ru_maxrss // 1024},"
        f"{pixels},{features}",
        flush=True,
    )


def run(images: int, scratch: Path) -> None:
    # In a process of its own: a child's peak memory starts at its parent's.
    code = WRITE_BACKBONE.format(str(scratch / "backbone"))
    subprocess.run([sys.executable, "-c", code], check=True)
    write_images(scratch / "photos", range(images))
    write_images(scratch / "more", range(images + 1, images + 1 + LEARNED))
    measure(images, "fit", scratch, "fit", "photos", *FIT)
    measure(images, "learn", scratch, "learn", "model.safetensors", "more", "--save", "grown")
    measure(images, "predict", scratch, "predict", "model.safetensors", "photos", "--csv")
    write_images(scratch / "photos", range(images, images + 1))
    measure(images, "fit with one more", scratch, "fit", "photos", *FIT, "--save", "again")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", type=int, default=SIZES, help="numbers of images")
    sizes = parser.parse_args().sizes
    print("images,step,seconds,cpu_seconds,peak_mib,stored_pixels,stored_features")
    for images in sizes:
        with tempfile.TemporaryDirectory() as scratch:
            run(images, Path(scratch))


if __name__ == "__main__":
    main()
