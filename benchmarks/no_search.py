"""What a search gains: python -m benchmarks.no_search DATASET --kind KIND --out FILE.csv

It runs an `all` search without the portfolio's entries that only KIND has found. The winner and
the fixed recipe are then tested on several draws of the shots, each with a seed of its own.
"""

import csv
import tempfile
from unittest.mock import patch

import search
from benchmarks.portfolio import options_of, parser_of
from search.planning import choices, plans
from search.planning.search_plan import search_plan
from search.planning.stage import PlannedStage
from search.results.results import read_results
from spaces import portfolio
from spaces.recipe import Recipe
from spaces.stage import Purpose
from spaces.study import DEFAULT_TRIALS, SearchDefinition
from storage.database import Database
from trainers.data.catalog import find_dataset
from trainers.engine.hardware import training_on
from trainers.run.job import LocalContext

FIRST_TEST_SEED = 5


def main() -> None:
    parser = parser_of(__doc__)
    parser.add_argument("--kind", required=True)
    parser.add_argument("--trials", type=int, default=DEFAULT_TRIALS)
    parser.add_argument("--draws", type=int, default=5)
    parser.add_argument("--workers", type=int, default=1)
    args = parser.parse_args()

    def plan(study: SearchDefinition) -> list[PlannedStage]:
        """A search's own test stages have only one draw of the shots."""
        return [stage for stage in search_plan(study) if stage.purpose is not Purpose.TEST]

    entries = [entry for entry in portfolio.PORTFOLIO if set(entry.won_on) - {args.kind}]
    with (
        tempfile.TemporaryDirectory() as folder,
        patch.object(portfolio, "PORTFOLIO", entries),
        patch.object(plans, "search_plan", plan),
    ):
        storage, size = f"sqlite:///{folder}/s.db", {"trials": args.trials, "workers": args.workers}
        search.start("all", name="s", storage=storage, **size, **options_of(args))
        with Database(storage) as db:
            history = read_results(db, "s").history
    chosen, study = choices.contenders(history), history.definition
    assert chosen
    context = LocalContext(find_dataset(study.experiment, None), args.device)

    def tested(recipe: Recipe, draw: int) -> float:
        run = study.run_of(study.experiment.with_draw(draw), FIRST_TEST_SEED + draw - 1)
        result = context.run(run.job(recipe, study.objective, "test"))
        return round(result.metrics[study.objective] or 0, 2)

    fixed = chosen.by_role["no-search"]
    with training_on(args.device, threads=1), args.out.open("w", 1, newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["draw", "no_search", "winner", "changes"])
        unchanged = fixed.to_params().items()
        changes = [f"{k}={v}" for k, v in chosen.winner.to_params().items() - unchanged]
        for draw in range(1, args.draws + 1):
            scores = {recipe: tested(recipe, draw) for recipe in {fixed, chosen.winner}}
            spelled = " ".join([chosen.winner.method, *sorted(changes)])
            writer.writerow([draw, scores[fixed], scores[chosen.winner], spelled])


if __name__ == "__main__":
    main()
