"""How close a fit's expected accuracy comes: python -m benchmarks.estimate DATASET

It draws small tasks from the dataset's training images, and fits each as `search fit` does on a
frozen backbone. The truth is the accuracy on 100 other training images of each class.
"""

import argparse
from dataclasses import replace
from itertools import product

import numpy as np
import torch
from torch import Tensor

from spaces.fit import DEFAULT_BACKBONE, HEADS
from spaces.jobs import CrossValidation
from spaces.recipe import STANDARD, Recipe
from trainers.data.catalog import load_dataset
from trainers.data.dataset import Indices
from trainers.engine.checkpoints import CheckpointedRun
from trainers.engine.hardware import Hardware, configure_device
from trainers.heads.head import TrainingFeatures, fitted_head
from trainers.model.classifier import as_stored
from trainers.run.fit import pretrained_features
from trainers.run.job import LocalContext
from trainers.run.preparation import data_options, define_experiment
from trainers.run.start import Start
from trainers.run.workspace import Workspace
from trainers.validation.cross_validation import cross_validated
from trainers.validation.offset import smallness

SIZES = {
    "uneven": [200] * 6 + [40] * 3 + [12] * 2 + [5] * 4 + [2],
    "long tail": [max(2, round(100 * 0.78**n)) for n in range(16)],
}
OTHERS = 100


def draw(
    pool: Tensor, labels: Indices, sizes: list[int], kind: str, seed: int
) -> tuple[Tensor, Tensor]:
    """Return the features to fit on and to test on."""
    random, fitted, others = np.random.default_rng(seed), [], []
    for label, size in zip(random.permutation(labels.max() + 1), sizes, strict=False):
        rows = np.flatnonzero(labels == label)
        is_run = kind == "neighbours"
        rows = np.roll(rows, random.integers(len(rows))) if is_run else random.permutation(rows)
        kept = pool[rows[:size]]
        fitted.append(as_bursts(kept, random) if kind == "bursts" else kept)
        others.append(pool[random.choice(rows[size:], OTHERS, replace=False)])
    return torch.cat(fitted), torch.cat(others)


def as_bursts(features: Tensor, random: np.random.Generator) -> Tensor:
    """Imitate runs of near copies: a new scene starts at every third image, on average."""
    starts = np.arange(len(features)) * (random.random(len(features)) < 1 / 3)
    return as_stored(features[np.maximum.accumulate(starts)].float() + 0.3 * features.float())


def errors(features: Tensor, others: Tensor, sizes: list[int]) -> list[tuple[float, float]]:
    """Return the estimate's error and half its interval, without stand-ins and with them."""
    labels = np.repeat(np.arange(len(sizes)), sizes)
    keys = np.random.default_rng(0).permutation(len(labels))
    images = TrainingFeatures.of(features, labels)
    plain = [head for head in HEADS if head.blocks == "last"]
    tried = {head: cross_validated(head, images, keys) for head in plain}
    head = min(tried, key=lambda head: tried[head].log_loss or 0)
    correction, expectation = tried[head].correction, tried[head].expectation
    assert correction
    scores = fitted_head(head, images)(others.float(), None).numpy()
    scores += correction.bonus * smallness(labels, keys)
    truth = np.mean(scores.argmax(axis=1) == np.arange(len(others)) // OTHERS)
    estimates = (replace(expectation, stand_ins=[]).overall, expectation.overall)
    return [(100 * (share.mean - truth), 100 * share.half_width) for share in estimates if share]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", help="with at least 16 classes of 300 training images")
    parser.add_argument("--image-size", type=int, default=112)
    parser.add_argument("--draws", type=int, default=40)
    args = parser.parse_args()
    configure_device("cpu", threads=1)
    asked = {"backbone": DEFAULT_BACKBONE, "image_size": args.image_size, "one_task": True}
    choices = Start.of(asked).choices
    dataset = load_dataset(args.dataset, data_options(choices), None)
    experiment = define_experiment(args.dataset, dataset, **choices)
    trial = CrossValidation.of(Recipe.parse(STANDARD, {}), experiment=experiment, seed=1)
    run = CheckpointedRun(LocalContext(dataset, "cpu"))
    pool = pretrained_features(Workspace(trial, dataset, Hardware.choose("cpu", "float32"), run))

    print("sizes,images,stand-ins,mean error,rms error,coverage")
    for (name, sizes), kind in product(SIZES.items(), ("random", "neighbours", "bursts")):
        tasks = (draw(pool, dataset.train.labels, sizes, kind, seed) for seed in range(args.draws))
        found = np.array([errors(*task, sizes) for task in tasks])
        for used, (error, half) in zip(("no", "yes"), found.transpose(1, 2, 0), strict=True):
            figures = error.mean(), np.sqrt(np.mean(error**2)), 100 * np.mean(abs(error) <= half)
            print(name, kind, used, *(f"{figure:.1f}" for figure in figures), sep=",", flush=True)


if __name__ == "__main__":
    main()
