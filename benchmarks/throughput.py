"""Images per second, beside the field's usual script: python -m benchmarks.throughput

Both sides train the same network on the same noise, with all of the machine's threads. They take
turns, and the ratio is their median. The default cases need only `trainers` and `spaces`.
`--cases features search` adds whole tasks, which need the full install.
"""

import argparse
import json
import multiprocessing
import os
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import chain, count, islice
from statistics import median
from typing import Any, get_args
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor

from benchmarks.usual_script import usual_steps
from benchmarks.whole_tasks import WHOLE_TASKS, Side
from spaces.experiment import Precision
from spaces.jobs import Job
from spaces.recipe import PAPER, STANDARD, Recipe
from trainers.data.dataset import Dataset, Images
from trainers.engine.checkpoints import CheckpointedRun
from trainers.engine.hardware import Hardware, configure_device
from trainers.model.costs import count_flops
from trainers.run.job import LocalContext
from trainers.run.joint import JointTraining
from trainers.run.preparation import define_experiment
from trainers.run.workspace import Workspace

BATCH = 128


@dataclass(frozen=True)
class Case:
    method: str
    session: int
    cpu_steps: int  # a GPU takes a whole epoch
    photos: bool = False


CASES = {
    "joint": Case(STANDARD, 8, 12),
    "joint-paper-s1": Case(PAPER, 1, 24),
    "joint-paper-s8": Case(PAPER, 8, 24),
    "resnet18": Case(STANDARD, 8, 5, photos=True),
}


def noise(photos: bool) -> Dataset:
    """In CIFAR-100's split, or miniImageNet's. Speed does not depend on the pixels."""
    labels, side = np.repeat(np.arange(100), [500] * 60 + [5] * 40), 126 if photos else 32
    some = np.random.default_rng(0).integers(256, size=(2000, side, side, 3), dtype=np.uint8)
    images = Images.of(some, labels[:2000]).take(np.arange(len(labels)) % 2000).labelled(labels)
    view = {"backbone": "resnet18", "pad": 0, "crop_side": 84} if photos else {"pad": 4}
    defaults = {"backbone": "resnet20", "epochs": 100, "flip": True, "joint_data": "all"} | view
    listed = np.ones(len(labels), bool)
    return Dataset(
        tuple(map(str, range(100))), (60, *[5] * 8), images, listed, lambda: images, defaults
    )


def set_up(case: Case, device: str, precision: str) -> JointTraining:
    data = noise(case.photos)
    experiment = define_experiment("noise", data, precision=precision)
    recipe = Recipe.parse(case.method, {})
    job = Job.of(
        recipe,
        experiment=experiment,
        sessions=case.session,
        seed=1,
        split="test",
        objective="gacc_last",
    )
    hardware = Hardware.choose(device, experiment.precision)
    run = CheckpointedRun(LocalContext(data, device))
    return JointTraining(Workspace(job, data, hardware, run))


def rate(steps: Iterator[Tensor], taken: int) -> float:
    started = time.perf_counter()
    torch.stack(list(islice(steps, taken))).sum().item()  # waits for the device
    return taken * BATCH / (time.perf_counter() - started)


def matrix_product_rate(hardware: Hardware) -> float:
    """FLOP/s, in the precision that our side trains in."""
    side = 8192 if hardware.device.type == "cuda" else 1536
    matrix, seconds = torch.rand(side, side, device=hardware.device, dtype=hardware.dtype), []
    for _ in range(6):
        started = time.perf_counter()
        (matrix @ matrix)[0, 0].item()
        seconds.append(time.perf_counter() - started)
    return 2 * side**3 / min(seconds)


def training_rate(name: str, side: Side, device: str, precision: Precision) -> float:
    case, joint = CASES[name], set_up(CASES[name], device, precision)
    images = joint.data.training_images(case.session)
    if side == "ours":
        configure_device(device, threads=torch.get_num_threads())
        training = joint.set_up(case.session)[1]
        steps: Iterator[Tensor] = chain.from_iterable(
            training.steps(50 + epoch % 40) for epoch in count()
        )
        warm_up = taken = len(images) // BATCH
    else:
        dtype = joint.work.hardware.dtype if side == "autocast" else torch.float32
        backbone = joint.job.experiment.backbone
        steps = usual_steps(images, backbone, case.method == PAPER, device, dtype)
        warm_up, taken = 20, 100
    if device == "cpu":  # the usual script's batches all cost the same, so a few will do
        warm_up, taken = 2, case.cpu_steps if side == "ours" else min(case.cpu_steps, 6)
    rate(steps, warm_up)
    return rate(steps, taken)


def matmul_share(name: str, our_rate: float, device: str, precision: Precision) -> float:
    case, joint = CASES[name], set_up(CASES[name], device, precision)
    shape = joint.work.preprocessing.input_shape(joint.data.training_images(case.session))
    flops = 3 * count_flops(joint.set_up(case.session)[0], shape)  # forward and backward
    return round(our_rate * flops / matrix_product_rate(joint.work.hardware), 2)


def measure(name: str, device: str, precision: Precision, repeats: int) -> dict[str, Any]:
    hardware = Hardware.choose(device, precision)
    sides: list[Side] = ["ours", "baseline"]
    if hardware.dtype != torch.float32 and name != "search":
        sides.append("autocast")
    timed = WHOLE_TASKS.get(name, partial(training_rate, name))
    rates: dict[Side, list[float]] = {side: [] for side in sides}
    for repeat in range(repeats):
        for side in reversed(sides) if repeat % 2 else sides:
            # A new process, which is as the usual script would find it.
            with (
                patch.dict(os.environ, {} if side == "ours" else {"THP_MEM_ALLOC_ENABLE": "0"}),
                ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process,
            ):
                rates[side].append(process.submit(timed, side, device, precision).result())
    ratios = np.divide(rates["ours"], rates["baseline"]).round(2).tolist()
    medians = {side: round(median(measured), 1) for side, measured in rates.items()}
    is_training = name in CASES
    return {
        "case": name,
        "device": str(hardware.describe()["device"]),
        "unit": "trials a minute" if name == "search" else "images a second",
        **{side: medians.get(side) for side in get_args(Side)},
        "ratio": round(median(ratios), 2),
        "spread": [min(ratios), max(ratios)],
        "matmul_share": matmul_share(name, medians["ours"], device, precision)
        if is_training
        else None,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda:0" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--precision", default="mixed")
    parser.add_argument("--cases", nargs="+", choices=[*CASES, *WHOLE_TASKS], default=list(CASES))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    table, rows = sys.stderr if args.json else sys.stdout, []
    print(Hardware.choose(args.device, args.precision).describe(), file=table)
    columns = ("case", "ours", "baseline", "autocast", "ratio", "spread", "matmul_share")
    print(*(f"{column:15}" for column in columns), file=table)
    for name in args.cases:
        rows.append(measure(name, args.device, args.precision, args.repeats))
        print(*(f"{rows[-1][column] or '–'!s:15}" for column in columns), file=table, flush=True)
    if args.json:
        print(json.dumps(rows, indent=2))


if __name__ == "__main__":
    main()
