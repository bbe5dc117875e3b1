"""The paper's Table 1, row by row as each finishes: python -m benchmarks.table1 DATASET"""

import argparse

from spaces.jobs import Job
from spaces.recipe import PAPER, Recipe
from trainers.engine.hardware import configure_device
from trainers.run.job import LocalContext
from trainers.run.preparation import prepare


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", help="cifar100, or a folder")
    parser.add_argument("--device", default="cuda:0")
    parser.add_argument("--epochs", type=int, default=100)
    args = parser.parse_args()
    configure_device(args.device, threads=1)
    prepared = prepare(
        args.dataset, {"epochs": args.epochs, "joint_data": "all"}, None, scores_test=True
    )
    print(prepared.experiment.describe(), flush=True)
    paper = Recipe.parse(PAPER, prepared.defaults(PAPER, as_published=True))
    for count in (0, 3, 2, 1):  # the ends first, in case time runs out
        recipe = paper.keeping(paper.techniques[:count])
        job = Job.of(
            recipe,
            experiment=prepared.experiment,
            sessions="last",
            seed=1,
            split="test",
            objective="gacc_last",
        )
        result = LocalContext(prepared.dataset, args.device).run(job)
        scores = (
            f"{name} {result.metrics[name]:.1f}"
            for name in ("acc_last", "gacc_last", "base_acc", "inc_acc")
        )
        print(f"{recipe.method:30}{'  '.join(scores)}  {result.train_seconds:.0f} s", flush=True)


if __name__ == "__main__":
    main()
