"""What each part of `joint-strong` is worth: python -m benchmarks.bound DATASET --out FILE.csv

It trains one model for each seed, and one more for the rehearsal. Every head and offset then
shares one pass over the images. Its `whitened` rows equal
`search run --method joint-strong --as-published`, with their objective and validation.
"""

import argparse
import csv
import hashlib
from collections.abc import Iterator
from pathlib import Path

from spaces.experiment import Split
from spaces.heads import ClassMeanSettings, WhitenedSettings
from spaces.recipe import STRONG, Recipe
from spaces.runs import Run
from trainers.data.dataset import Dataset
from trainers.encoders.classifier import Classifier
from trainers.engine.checkpoints import CheckpointedRun
from trainers.engine.hardware import Hardware, configure_device
from trainers.run.job import LocalContext
from trainers.run.joint import JointTraining
from trainers.run.preparation import prepare
from trainers.run.readout import Readout
from trainers.run.workspace import Workspace
from trainers.validation.offset import TradeOff
from trainers.validation.session_data import SessionData
from trainers.validation.tuner import Tuner

HEADS = {
    "own": None,
    "class-mean": ClassMeanSettings(),
    "whitened, last block, no mirror": WhitenedSettings(blocks="last", mirror=False),
    "whitened, no mirror": WhitenedSettings(mirror=False),
    "whitened": WhitenedSettings(),
}
OBJECTIVES = ("acc_last", "gacc_last")
METRICS = ("acc_last", "base_acc", "inc_acc", "gacc_last")


def trained(
    dataset: Dataset, run: Run, recipe: Recipe, split: Split, device: str, models: Path
) -> tuple[JointTraining, Classifier]:
    """Train the last session's model, unless an earlier call has left it in `models`."""
    job = run.job(recipe.without_head(), "gacc_last", split, keep_weights=True)
    context = LocalContext(dataset, device)
    file = models / hashlib.sha256(job.model_dump_json().encode()).hexdigest()
    if not file.exists():
        file.write_bytes(context.run(job).artifact or b"")
    hardware = Hardware.choose(device, run.experiment.precision)
    joint = JointTraining(Workspace(job, dataset, hardware, CheckpointedRun(context)))
    return joint, joint.restore(file.read_bytes(), joint.sessions[-1])


def rows(
    dataset: Dataset, run: Run, recipe: Recipe, device: str, models: Path
) -> Iterator[dict[str, object]]:
    joint, model = trained(dataset, run, recipe, "test", device, models)
    rehearsing = run.experiment.model_copy(update={"validation": "rehearsal"})
    rehearsed_joint, rehearsed_model = trained(
        dataset, Run(experiment=rehearsing, seed=run.seed), recipe, "validation", device, models
    )
    data, rehearsal, heads = joint.data, rehearsed_joint.data, list(HEADS.values())
    spare, test = SessionData(dataset, run.experiment, "validation"), dataset.read_test()
    real = Readout(joint, joint.sessions[-1], model, heads, spare.held_out, test)
    on_rehearsal = Readout(
        rehearsed_joint, rehearsed_joint.sessions[-1], rehearsed_model, heads, rehearsal.held_out
    )

    def tuner(validation: SessionData, objective: str) -> Tuner:
        last = len(validation.task_sizes) - 1
        return Tuner(validation, last, objective, floor=0, has_offset=True)

    for name, head in HEADS.items():
        validated, on_test = real.validate(head)[0].split([len(spare.held_out), len(test)])
        tested, rehearsed = TradeOff(on_test, data.task_sizes[0]), on_rehearsal.validate(head)[0]
        for objective in OBJECTIVES:
            by_spare = tuner(spare, objective)
            sweep = by_spare.sweep(validated)
            offsets = {
                "none": 0.0,
                "spare": sweep.overall.offset,
                "rehearsal": tuner(rehearsal, objective).sweep(rehearsed).overall.offset,
            }
            for source, offset in offsets.items():
                fair = sweep.trade_off.predictions(offset)
                fair = by_spare.cross_fitted([sweep]) if source == "spare" else fair
                scores = data.score(tested.predictions(offset), test.labels, by_spare.session)
                metrics = data.metrics([scores])
                numbers = {"offset": offset, "validation": by_spare.metrics(fair)[objective]}
                numbers |= {metric: metrics[metric] for metric in METRICS}
                labels = {
                    "seed": run.seed,
                    "head": name,
                    "objective": objective,
                    "offset_by": source,
                }
                yield labels | {key: round(value or 0, 2) for key, value in numbers.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--backbone")
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--precision")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--models", type=Path, default=Path("bound-models"))
    args = parser.parse_args()

    configure_device(args.device, threads=1)
    args.models.mkdir(exist_ok=True)
    choices = {name: getattr(args, name) for name in ("backbone", "epochs", "precision")}
    prepared = prepare(args.dataset, choices | {"validation": "spare"}, None, scores_test=True)
    recipe = Recipe.parse(STRONG, prepared.defaults(STRONG, as_published=True))
    runs = (Run(experiment=prepared.experiment, seed=seed) for seed in args.seeds)
    table = [
        r for run in runs for r in rows(prepared.dataset, run, recipe, args.device, args.models)
    ]
    with args.out.open("w", newline="") as file:
        writer = csv.DictWriter(file, table[0], lineterminator="\n")
        writer.writeheader()
        writer.writerows(table)


if __name__ == "__main__":
    main()
