"""What one `predict` costs: python -m benchmarks.start_up MODEL IMAGE [CLONE …]

Each CLONE is a checkout to run from, by default this one. They take turns, on one thread, and
beside them runs Python with nothing but `import torch`.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path
from statistics import median

ONLY_TORCH = ["-c", "import gc, os; gc.disable(); import torch; os._exit(0)"]


def cpu_seconds(arguments: list[str], clone: Path) -> float:
    environment = os.environ | {"PYTHONPATH": str(clone), "OMP_NUM_THREADS": "1"}
    before = os.times()
    command = [sys.executable, "-P", *arguments]
    subprocess.run(command, env=environment, check=True, capture_output=True)
    after = os.times()
    return sum(after[2:4]) - sum(before[2:4])  # the children's user and system times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("image")
    parser.add_argument("clones", type=Path, nargs="*", default=[Path(__file__).parents[1]])
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()
    predict = ["-m", "search", "predict", args.model, args.image]
    ways = {str(clone): (predict, clone) for clone in args.clones}
    ways["import torch"] = (ONLY_TORCH, Path())
    rounds = [[cpu_seconds(*way) for way in ways.values()] for _ in range(args.repeats)]
    print("run,median CPU seconds,least,most")
    for name, seconds in zip(ways, zip(*rounds, strict=True), strict=True):
        print(name, *(f"{of(seconds):.2f}" for of in (median, min, max)), sep=",")


if __name__ == "__main__":
    main()
