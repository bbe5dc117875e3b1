"""The last session's accuracy over several draws of shots, and the CPU time that it takes.

    python -m benchmarks.bound DATASET --backbone resnet20 --epochs 22 --set base_only=true

Each draw runs the job of `search run --sessions last --shot-draw N`, on one thread. The draws share
what they can, so the first one's time is that of the command, start-up included.
"""

import argparse
import time
from statistics import fmean, stdev

from spaces.recipe import STRONG, Recipe
from spaces.runs import Run
from trainers.engine.hardware import configure_device
from trainers.run.job import LocalContext
from trainers.run.preparation import prepare

CHOICES = ("backbone", "weights", "epochs", "validation", "groups", "flip")
METRICS = ("acc_last", "base_acc", "inc_acc")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("--method", default=STRONG)
    parser.add_argument("--set", nargs="*", default=[], metavar="KEY=VALUE")
    parser.add_argument("--backbone")
    parser.add_argument("--weights")
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--validation", nargs="+", default=["rehearsal"])
    parser.add_argument("--objective", nargs="+", default=["acc_last"])
    parser.add_argument("--groups")
    parser.add_argument("--no-flip", dest="flip", action="store_false", default=None)
    parser.add_argument("--draws", type=int, default=5)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--device", default="cpu")
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    configure_device(args.device, threads=1)
    choices = {name: getattr(args, name) for name in CHOICES} | {"validation": args.validation[0]}
    prepared = prepare(args.dataset, choices, None, scores_test=True)
    settings = dict(setting.split("=") for setting in args.set)
    recipe = Recipe.parse(args.method, prepared.defaults(args.method) | settings)
    context = LocalContext(prepared.dataset, args.device)
    print(f"validation objective draw {' '.join(METRICS)} cpu_minutes_so_far")
    for validation in args.validation:
        experiment = prepared.experiment.model_copy(update={"validation": validation})
        recipe.check(experiment)
        for objective in args.objective:
            scores = []
            for draw in range(1, args.draws + 1):
                run = Run(experiment=experiment.with_draw(draw), seed=args.seed)
                metrics = context.run(run.job(recipe, objective, "test")).metrics
                scores.append([metrics[name] or 0.0 for name in METRICS])
                _say(f"{validation} {objective} {draw}", [*scores[-1], time.process_time() / 60])
            _say(f"{validation} {objective} mean", list(map(fmean, zip(*scores, strict=True))))
            if args.draws > 1:
                _say("deviation", list(map(stdev, zip(*scores, strict=True))))


def _say(label: str, numbers: list[float]) -> None:
    print(label, *(f"{number:.2f}" for number in numbers), flush=True)


if __name__ == "__main__":
    main()
