"""Find entries for the portfolio: python -m benchmarks.portfolio DATASET --out FILE.csv

It changes `joint-strong` in one setting at a time, to each choice or to either end of a range.
No test image is opened.
"""

import argparse
import csv
from pathlib import Path
from statistics import fmean
from typing import Any

from search.planning.searches import draft_search
from search.requests.training import StartRequest
from spaces.ranges import Choice
from spaces.settings import Params
from spaces.study import SearchDefinition
from storage.database import Database
from trainers.engine.hardware import training_on
from trainers.run.job import LocalContext


def parser_of(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("dataset")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--backbone")
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--device", default="cpu")
    return parser


def options_of(args: argparse.Namespace) -> dict[str, Any]:
    given = {name: getattr(args, name) for name in ("dataset", "backbone", "epochs", "device")}
    return given | {"objective": "acc_last", "groups": "none"}


def single_changes(study: SearchDefinition, start: Params) -> list[Params]:
    return [
        {key: value}
        for key, span in study.space.extended_ranges(study.experiment).items()
        for value in (span.options if isinstance(span, Choice) else (span.low, span.high))
        if key in start and value != start[key]
    ]


def main() -> None:
    parser = parser_of(__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--only", nargs="+", help="The settings to change. The default is all.")
    args = parser.parse_args()
    with Database() as db:
        draft = draft_search(db, StartRequest.build(options_of(args) | {"taxonomy": "extended"}))
    study = draft.definition
    assert isinstance(study, SearchDefinition)
    assert study.no_search
    start = study.space.unvaried() | study.no_search.params
    techniques = [type(part) for part in study.no_search.recipe().techniques]

    def score(changes: Params) -> float:
        recipe = study.space.recipe(techniques, start | changes)
        runs = (study.run(seed) for seed in range(1, args.seeds + 1))
        jobs = (run.job(recipe, study.objective, "validation") for run in runs)
        results = map(LocalContext(draft.dataset, args.device).run, jobs)
        return fmean(result.metrics[study.objective] or 0 for result in results)

    tried = (c for c in single_changes(study, start) if not args.only or set(c) & set(args.only))
    with training_on(args.device, threads=1), args.out.open("w", 1, newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["change", "validation"])
        for changes in [{}, *tried]:
            spelled = " ".join(f"{key}={value}" for key, value in changes.items())
            writer.writerow([spelled, round(score(changes), 2)])


if __name__ == "__main__":
    main()
