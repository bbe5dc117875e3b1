"""TPE against random on the extended study of digits: python -m benchmarks.samplers --out FILE"""

import argparse
import csv
import os
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

from scipy.stats import ttest_rel

import search
from search.api.results import results_of
from search.cli.commands import execute
from search.render.commands import recipe_toml
from spaces.waves import FIRST_WAVE

SCORING: dict[str, Any] = {"objective": "gacc_last", "validation": "spare"}
SAMPLERS = ("random", "tpe")
SCORES = ("best_validation", "mean_later_trial", "test")


def measure(sampler: str, seed: int, folder: Path) -> dict[str, Any]:
    """Score a finished study. Its best trial trains again on another seed, for the test set."""
    name, recipe = f"{sampler}{seed}", folder / "recipe.toml"
    trials, best = search.trials(name), search.best(name)
    recipe.write_text(recipe_toml(results_of(name, None)))
    again = search.run(best.method, config=recipe, seed=seed + 100, sessions="last")
    assert isinstance(again, search.RunResult)
    later = [trial.value for trial in trials[FIRST_WAVE:] if trial.value is not None]
    scores = (best.value, fmean(later), again.metrics["gacc_last"] or 0)
    return {
        "seed": seed,
        "sampler": sampler,
        "trials": len(trials),
        "failed": sum(trial.state == "FAIL" for trial in trials),
        "best_trial": best.number,
        **{name: round(score, 2) for name, score in zip(SCORES, scores, strict=True)},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for flag, default in (("--seeds", 5), ("--trials", 30), ("--epochs", 2)):
        parser.add_argument(flag, type=int, default=default)
    parser.add_argument("--out", type=Path, required=True)
    given = parser.parse_args()
    seeds, size = range(1, given.seeds + 1), {"trials": given.trials, "epochs": given.epochs}
    with TemporaryDirectory() as folder:
        os.environ["SEARCH_STORAGE"] = f"sqlite:///{folder}/samplers.db"
        for sampler in SAMPLERS:  # one after the other, so that they share their first wave
            for seed in seeds:
                name = f"{sampler}{seed}"
                search.start(
                    "extended", name=name, sampler=sampler, seed=seed, workers=0, **size, **SCORING
                )
            execute(["worker", "--device", "cpu", "--slots", "1", "--exit-when-idle"])
        table = [measure(sampler, seed, Path(folder)) for seed in seeds for sampler in SAMPLERS]
    with given.out.open("w", newline="") as file:
        writer = csv.DictWriter(file, table[0], lineterminator="\n")
        writer.writeheader()
        writer.writerows(table)
    for score in SCORES:
        random, tpe = ([row[score] for row in table if row["sampler"] == s] for s in SAMPLERS)
        low, high = ttest_rel(tpe, random).confidence_interval()
        print(
            f"{score}: random {fmean(random):.1f}, TPE {fmean(tpe):.1f}; "
            f"paired 95% interval of TPE's gain {low:+.1f} to {high:+.1f}"
        )


if __name__ == "__main__":
    main()
