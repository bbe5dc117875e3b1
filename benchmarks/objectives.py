"""What each objective would pick: python -m benchmarks.objectives DATASET --out FILE.csv

It runs one short `combination` search, whose random trials do not depend on the objective. Each
objective's best trial is then trained with other seeds, and scored on the test set.
"""

import argparse
import csv
import tempfile
from pathlib import Path
from statistics import fmean

import search
from spaces.settings import Params
from trainers.runtime.results import Metrics

TEST_SEEDS = (2, 3, 4)

OBJECTIVES = ("acc_last", "gacc_last", "acc_and_gacc", "harmonic")
METRICS = ("acc_last", "base_acc", "inc_acc", "gacc_last", "harmonic")


def with_mean(metrics: Metrics) -> Metrics:
    mean = ((metrics["acc_last"] or 0) + (metrics["gacc_last"] or 0)) / 2
    return metrics | {"acc_and_gacc": mean}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--backbone")
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--flip", action=argparse.BooleanOptionalAction)
    args = parser.parse_args()

    experiment = {name: getattr(args, name) for name in ("dataset", "backbone", "epochs", "flip")}
    with tempfile.TemporaryDirectory() as folder:
        storage = f"sqlite:///{folder}/objectives.db"
        search.start("combination", name="s", storage=storage, workers=1, **experiment)
        trials = [t for t in search.trials("s", storage=storage) if t.state == "COMPLETE"]
    picks = {
        objective: max(trials, key=lambda trial: with_mean(trial.metrics)[objective] or 0)
        for objective in OBJECTIVES
    }

    def tested(method: str, settings: Params) -> list[float]:
        runs = [
            search.run(method, settings=settings, sessions="last", seed=seed, **experiment)
            for seed in TEST_SEEDS
        ]
        return [round(fmean(run.metrics[name] or 0 for run in runs), 2) for name in METRICS]

    scores = {t.number: (t.method, t.params) for t in picks.values()}
    by_trial = {number: tested(*recipe) for number, recipe in scores.items()}
    with args.out.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["objective", "trial", "method", *METRICS])
        writer.writerow(["none", "", "joint", *tested("joint", {})])
        writer.writerows(
            [name, t.number, t.method, *by_trial[t.number]] for name, t in picks.items()
        )


if __name__ == "__main__":
    main()
