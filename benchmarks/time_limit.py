"""Whether a fit keeps to --time with many classes: python -m benchmarks.time_limit 30s 1m 10m

Each fit runs as a command, with one worker and an empty cache, on made-up photos. Its time is given
on the clock and in CPU seconds of all its processes, which a busy machine inflates less.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
from PIL import Image

import search
from search.requests.durations import seconds_in


def write_photos(root: Path, classes: int, images: int) -> None:
    """Give each class a pattern, under enough noise that fine-tuning has mistakes to mend."""
    rng = np.random.default_rng(0)
    for label in range(classes):
        (folder := root / f"class {label}").mkdir(parents=True)
        pattern = rng.integers(256, size=(4, 4, 3))
        for number in range(images):
            pixels = rng.normal(pattern, 60).clip(0, 255).astype(np.uint8)
            Image.fromarray(pixels).resize((320, 240)).save(folder / f"{number}.jpg")


def cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(photos: Path, limit: str, flags: list[str]) -> list[object]:
    with tempfile.TemporaryDirectory() as folder:
        storage, cache = f"sqlite:///{folder}/fit.db", {"SEARCH_CACHE": f"{folder}/cache"}
        command = [sys.executable, "-m", "search", "fit", str(photos), "--time", limit, *flags]
        command += ["--workers", "1", "--storage", storage, "--save", f"{folder}/model"]
        started, used = time.monotonic(), cpu_seconds()
        done = subprocess.run(command, env=os.environ | cache, capture_output=True, text=True)
        clock, cpu = time.monotonic() - started, cpu_seconds() - used
        if done.returncode:
            sys.exit(done.stderr)
        trials = search.trials("photos-fit", storage=storage)
        size = search.best("photos-fit", storage=storage).experiment["image_size"]
    heads = Counter(trial.params["finetune"] for trial in trials)
    tried = " ".join(f"{finetune}:{count}" for finetune, count in heads.items())
    return [seconds_in(limit), round(clock), round(cpu), size, tried, "than --time" in done.stderr]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("limits", nargs="+", metavar="TIME")
    parser.add_argument("--classes", type=int, default=1000)
    parser.add_argument("--images", type=int, default=5, help="of each class")
    parser.add_argument("--backbone", default="timm/resnet18.a1_in1k")
    parser.add_argument("--image-size")
    args = parser.parse_args()
    size = ["--image-size", args.image_size] if args.image_size else []
    with tempfile.TemporaryDirectory() as folder:
        write_photos(photos := Path(folder, "photos"), args.classes, args.images)
        print("limit,clock seconds,CPU seconds,pixels,heads,warned")
        for limit in args.limits:
            row = measure(photos, limit, ["--backbone", args.backbone, *size])
            print(*row, sep=",", flush=True)


if __name__ == "__main__":
    main()
