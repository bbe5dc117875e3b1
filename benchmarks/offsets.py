"""Where an offset should come from: python -m benchmarks.offsets DATASET --out FILE.csv

It trains on the base classes alone and fits the whitened head, as `incremental-whitened` does. The
offset is then chosen for each objective: on spare images, by a rehearsal, or on the shots, each
left out of the head in turn. `acc_and_gacc` is the mean of `acc_last` and `gacc_last`.
"""

import argparse
import csv
from collections.abc import Iterator
from copy import copy
from pathlib import Path

import numpy as np
import torch

from spaces.experiment import Split
from spaces.heads import WhitenedSettings
from spaces.recipe import STANDARD, Recipe
from spaces.runs import Run
from trainers.data.dataset import Dataset, Images, Indices
from trainers.engine.checkpoints import CheckpointedRun
from trainers.engine.hardware import Hardware, configure_device
from trainers.run.job import LocalContext
from trainers.run.joint import JointTraining
from trainers.run.preparation import prepare
from trainers.run.readout import Readout
from trainers.run.workspace import Workspace
from trainers.runtime.results import Metrics
from trainers.validation.offset import TradeOff
from trainers.validation.rounds import Mask, Round
from trainers.validation.session_data import SessionData
from trainers.validation.tuner import Tuner, validate_head

HEAD = WhitenedSettings()
OBJECTIVES = ("acc_last", "gacc_last", "acc_and_gacc", "harmonic")
METRICS = ("acc_last", "base_acc", "inc_acc", "gacc_last", "harmonic")


def with_mean(metrics: Metrics) -> Metrics:
    return metrics | {
        "acc_and_gacc": ((metrics["acc_last"] or 0) + (metrics["gacc_last"] or 0)) / 2
    }


class TunerWithMean(Tuner):
    def metrics(self, predictions: Indices, images: Mask | None = None) -> Metrics:
        return with_mean(super().metrics(predictions, images))


def read(dataset: Dataset, run: Run, recipe: Recipe, split: Split, *scored: Images) -> Readout:
    """Train on a split's base classes, and read its training images and then the scored ones."""
    job, context = (
        run.job(recipe, "acc_last", split, 0, keep_weights=True),
        LocalContext(dataset, "cpu"),
    )
    hardware = Hardware.choose("cpu", run.experiment.precision)
    joint = JointTraining(Workspace(job, dataset, hardware, CheckpointedRun(context)))
    (last,) = joint.data.sessions("last")
    return Readout(joint, last, joint.train(0), [HEAD], *scored)


def left_out_in_turn(real: Readout, spare: SessionData) -> tuple[SessionData, torch.Tensor]:
    """Return the shots and the held-out base images as a validation, with their scores."""
    data, base_classes = real.work.data, spare.task_sizes[0]
    training = data.training_images(len(data.task_sizes) - 1)
    place, labels = np.arange(len(real.labels)), real.labels.numpy()
    is_training, is_new = place < len(training), labels >= base_classes
    turn = place - np.searchsorted(training.labels, labels)  # its place in its class
    is_tenth = ~is_training & ~is_new & (place < len(training) + len(spare.held_out))
    shots = [is_training & is_new & (turn == n) for n in np.unique(turn[is_training & is_new])]
    rounds = [Round(is_training & ~out, out | is_tenth) for out in shots]
    scores, _ = validate_head(HEAD, rounds, [real.features(HEAD)] * len(rounds))
    validation = copy(spare)
    validation.held_out = training.take(training.labels >= base_classes) + data.held_out
    return validation, scores


def rows(dataset: Dataset, run: Run, recipe: Recipe) -> Iterator[dict[str, object]]:
    with_spares = run.experiment.model_copy(update={"validation": "spare"})
    spare, test = SessionData(dataset, with_spares, "validation"), dataset.read_test()
    rehearsal = SessionData(dataset, run.experiment, "validation")
    real = read(dataset, run, recipe, "test", spare.held_out, test)
    rehearsed = read(dataset, run, recipe, "validation", rehearsal.held_out)
    on_spare, on_test = real.validate(HEAD)[0].split([len(spare.held_out), len(test)])
    sources = {
        "spare": (spare, on_spare),
        "rehearsal": (rehearsal, rehearsed.validate(HEAD)[0]),
        "shots in turn": left_out_in_turn(real, spare),
    }
    offsets = {("none", "none"): 0.0}
    for objective in OBJECTIVES:
        for source, (data, scores) in sources.items():
            tuner = TunerWithMean(data, len(data.task_sizes) - 1, objective, 0, has_offset=True)
            offsets[objective, source] = tuner.sweep(scores).overall.offset
    tested, last = TradeOff(on_test, dataset.task_sizes[0]), len(dataset.task_sizes) - 1
    for (objective, source), offset in offsets.items():
        metrics = real.work.data.session_metrics(tested.predictions(offset), test.labels, last)
        numbers = {"offset": offset} | {name: metrics[name] or 0 for name in METRICS}
        labels = {"seed": run.seed, "objective": objective, "offset_by": source}
        yield labels | {name: round(value, 2) for name, value in numbers.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--backbone")
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--flip", action=argparse.BooleanOptionalAction)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    args = parser.parse_args()

    configure_device("cpu", threads=1)
    choices = {name: getattr(args, name) for name in ("backbone", "epochs", "flip")}
    prepared = prepare(args.dataset, choices, None, scores_test=True)
    recipe = Recipe.parse(STANDARD, prepared.defaults(STANDARD))
    runs = (Run(experiment=prepared.experiment, seed=seed) for seed in args.seeds)
    table = [row for run in runs for row in rows(prepared.dataset, run, recipe)]
    with args.out.open("w", newline="") as file:
        writer = csv.DictWriter(file, table[0], lineterminator="\n")
        writer.writeheader()
        writer.writerows(table)


if __name__ == "__main__":
    main()
