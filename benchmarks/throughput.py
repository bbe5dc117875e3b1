"""Images per second, beside the field's usual script: python -m benchmarks.throughput

Both sides train the same network on the same noise, with all of the machine's threads.
It needs only `trainers` and `spaces`.
"""

import argparse
import json
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, count, islice

import numpy as np
import torch
from torch import Tensor

from benchmarks.usual_script import usual_steps
from spaces.jobs import Job
from spaces.recipe import PAPER, STANDARD, Recipe
from trainers.data.dataset import Dataset, Images
from trainers.engine.checkpoints import CheckpointedRun
from trainers.engine.hardware import Hardware, configure_device
from trainers.evaluation.costs import count_flops
from trainers.joint import JointTraining
from trainers.preparation import define_experiment
from trainers.protocol import SessionData
from trainers.run import LocalContext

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
    return JointTraining(
        job,
        SessionData(data, experiment, "test"),
        hardware,
        CheckpointedRun(LocalContext(data, device)),
    )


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


def baseline_rate(case: Case, device: str) -> float:
    joint = set_up(case, device, "float32")
    images = joint.data.training_images(case.session)
    steps = usual_steps(images, joint.job.experiment.backbone, case.method == PAPER, device)
    rate(steps, 2 if device == "cpu" else 20)
    # Its batches all cost the same, so a few will do.
    return rate(steps, min(case.cpu_steps, 6) if device == "cpu" else 100)


def measure(name: str, device: str, precision: str, their_rate: float) -> dict[str, float | str]:
    case, joint = CASES[name], set_up(CASES[name], device, precision)
    model, training = joint.set_up(case.session)
    images = joint.data.training_images(case.session)
    steps = chain.from_iterable(training.steps(50 + epoch % 40) for epoch in count())
    an_epoch = len(images) // BATCH
    rate(steps, 2 if device == "cpu" else an_epoch)
    our_rate = rate(steps, case.cpu_steps if device == "cpu" else an_epoch)
    flops = 3 * count_flops(model, joint.preprocessing.input_shape(images))  # forward and backward
    return {
        "case": name,
        "device": str(joint.hardware.describe()["device"]),
        "ours": round(our_rate, 1),
        "baseline": round(their_rate, 1),
        "ratio": round(our_rate / their_rate, 2),
        "matmul_share": round(our_rate * flops / matrix_product_rate(joint.hardware), 2),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda:0" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--precision", default="mixed")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    # First, while the process is still as the usual script would find it.
    baselines = {name: baseline_rate(CASES[name], args.device) for name in args.cases}
    configure_device(args.device, threads=torch.get_num_threads())
    table, rows = sys.stderr if args.json else sys.stdout, []
    print(Hardware.choose(args.device, args.precision).describe(), file=table)
    print("case                ours  baseline  ratio  share of matrix-product rate", file=table)
    for name in args.cases:
        rows.append(measure(name, args.device, args.precision, baselines[name]))
        line = "{case:15}{ours:9.0f}{baseline:10.0f}{ratio:7.2f}{matmul_share:7.0%}"
        print(line.format(**rows[-1]), file=table, flush=True)
    if args.json:
        print(json.dumps(rows, indent=2))


if __name__ == "__main__":
    main()
