"""Whether a fit's rule keeps its recall: python -m benchmarks.recall DATASET CLASSES [CLASSES …]

Each split holds out a third of every class's scenes. The others are fitted as `search fit` does on
a frozen backbone, with its choice among all heads. Each CLASSES is one value of --positive.
"""

import argparse
from collections.abc import Iterator, Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from search.results.fit import FitTrial, choose
from search.results.rule import held_out_odds
from spaces.fit import DEFAULT_BACKBONE, HEADS
from spaces.jobs import CrossValidation
from spaces.recipe import Recipe
from spaces.shared import SharedSettings
from trainers.data.catalog import load_dataset
from trainers.data.dataset import Dataset, Indices
from trainers.engine.checkpoints import CheckpointedRun
from trainers.engine.hardware import Hardware, configure_device
from trainers.heads.head import TrainingFeatures, fitted_head
from trainers.run.fit import pretrained_features
from trainers.run.job import LocalContext
from trainers.run.preparation import data_options, define_experiment
from trainers.run.start import Start
from trainers.run.workspace import Workspace
from trainers.validation.cross_validation import cross_validated
from trainers.validation.folds import groups_of
from trainers.validation.offset import smallness
from trainers.validation.rounds import Mask
from trainers.validation.rule import log_odds

Candidates = list[tuple[CrossValidation, Tensor]]  # each with the features that its head reads


def read(location: str) -> tuple[Dataset, Candidates]:
    asked = {"backbone": DEFAULT_BACKBONE, "image_size": 224, "one_task": True, "class_depth": 1}
    choices = Start.of(asked | {"finetune": "none", "epochs": 0, "pad": 0}).choices
    dataset = load_dataset(location, data_options(choices), None)
    experiment = define_experiment(location, dataset, **choices)
    run, hardware = CheckpointedRun(LocalContext(dataset, "cpu")), Hardware.choose("cpu", "mixed")
    recipes = (Recipe.of(SharedSettings(), [head]) for head in HEADS)
    jobs = [CrossValidation.of(recipe, experiment=experiment, seed=1) for recipe in recipes]
    return dataset, [(j, pretrained_features(Workspace(j, dataset, hardware, run))) for j in jobs]


def split(labels: Indices, groups: Indices, share: float, seed: int) -> tuple[Mask, Mask]:
    """Return the images to fit on, which are this share of the scenes, and the unseen third."""
    scenes, firsts = np.unique(groups, return_index=True)
    random, fitted, unseen = np.random.default_rng(seed), list[int](), list[int]()
    for label in np.unique(labels):
        shuffled = random.permutation(scenes[labels[firsts] == label]).tolist()
        third = round(len(shuffled) / 3)
        unseen += shuffled[:third]
        fitted += shuffled[third:][: round(share * len(shuffled))]
    return np.isin(groups, fitted), np.isin(groups, unseen)


def outcomes(
    dataset: Dataset, candidates: Candidates, positives: Sequence[str], args: Any, seed: int
) -> Iterator[dict[str, object]]:
    labels, groups = dataset.train.labels, groups_of(dataset.train)
    fitted, unseen = split(labels, groups, args.share, seed)
    trials, found = [], []
    for number, (job, features) in enumerate(candidates):
        images = TrainingFeatures.of(features, labels).take(fitted)
        found.append(cross_validated(job.recipe().part("head"), images, groups[fitted]))
        result = found[-1].expectation.marks.to_stored() | {
            "metrics": {"log_loss": found[-1].log_loss},
            "losses_without": found[-1].losses_without,
        }
        row: Any = SimpleNamespace(id=number, spec=job.model_dump(mode="json"), result=result)
        trials.append(FitTrial.of(row))
    chosen = choose(trials)
    assert chosen
    (job, features), correction = candidates[chosen.row.id], found[chosen.row.id].correction
    assert correction
    images = TrainingFeatures.of(features, labels).take(fitted)
    head = fitted_head(job.recipe().part("head"), images)
    scores = head(TrainingFeatures.of(features, labels).take(unseen).features, None).numpy()
    scores += correction.bonus * smallness(labels[fitted], groups[fitted])
    logits = correction.calibration.scale * scores

    for names in positives:
        positive = [dataset.class_names.index(name) for name in names.split(",")]
        for trial, validated in zip(trials, found, strict=True):
            trial.result["mark_odds"] = validated.odds_by_class(positive)
        held_out = held_out_odds(trials, positive)
        rule = held_out.rule([], args.recall)
        odds, is_positive = log_odds(logits, positive), np.isin(labels[unseen], positive)
        by_image = replace(held_out, groups=np.arange(len(held_out.groups)))
        own = replace(held_out, odds=held_out.odds[:1])
        thresholds = {
            "met": rule.threshold,
            "met without margin": np.nanpercentile(own.odds[0, own.is_positive], 100 - args.recall),
            "met without groups": by_image.rule([], args.recall).threshold,
            "met by the chosen head alone": own.rule([], args.recall).threshold,
        }
        recalls = {name: 100 * np.mean(odds[is_positive] >= t) for name, t in thresholds.items()}
        yield {
            "positive": names,
            "scenes": rule.scenes,
            "unseen positives": is_positive.sum(),
            "promised": rule.is_promised,
            **{name: recall >= args.recall for name, recall in recalls.items()},
            "assured recall met": recalls["met"] >= (rule.assured_recall or 0),
            "recall": recalls["met"],
            "false alarms said": rule.false_alarms,
            "false alarms": 100 * np.mean(odds[~is_positive] >= rule.threshold),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("positives", nargs="+", metavar="CLASSES")
    parser.add_argument("--recall", type=float, default=95)
    parser.add_argument("--share", type=float, default=1, help="of the scenes to fit on, at most")
    parser.add_argument("--splits", type=int, default=20)
    args = parser.parse_args()
    configure_device("cpu", threads=1)
    dataset, candidates = read(args.dataset)
    table = pd.DataFrame(
        row
        for seed in range(args.splits)
        for row in outcomes(dataset, candidates, args.positives, args, seed)
    )
    how = {name: "sum" if table[name].dtype == bool else "mean" for name in table.columns[1:]}
    print(table.groupby("positive", sort=False).agg(how).round(1).to_csv(), end="")


if __name__ == "__main__":
    main()
