"""`search run`: one job, trained in this process and scored on the test set. Nothing is stored."""

from dataclasses import asdict
from typing import Annotated

from rich.console import RenderableType
from typer import Exit, Option

from search.cli import options, tables
from search.cli.progress import ProgressDisplay
from search.cli.terminal import say, show, show_json
from search.devices import find_devices
from spaces.experiment import Job, JointData, Sessions
from spaces.recipe import Recipe
from spaces.study import DEFAULT_OBJECTIVE, DEFAULT_SEED
from trainers.results import Diverged, Progress, Result


class _EpochDisplay(ProgressDisplay):
    def epoch_done(self, progress: Progress) -> None:
        label = f"epoch {progress.epochs_done} of {progress.epochs}, loss {progress.loss:.3f}"
        self.update(label, progress.epochs_done / progress.epochs)


def run(
    method: Annotated[
        str, Option(help="joint (standard), ldam, class-balanced, balanced-softmax or etf.")
    ],
    sessions: Annotated[Sessions, Option(help="Each session is a training of its own.")] = "all",
    joint_data: Annotated[
        JointData, Option(help="all also trains on the base images held out for validation.")
    ] = "nine-tenths",
    seed: Annotated[int, Option(help="Seed of training; the split stays the same.")] = DEFAULT_SEED,
    dataset: options.Dataset = "digits",
    backbone: options.Backbone = None,
    epochs: options.Epochs = None,
    precision: options.Precision = "mixed",
    settings: options.Settings = None,
    device: options.Device = "auto",
    threads: Annotated[
        int, Option(min=1, max=1024, help="CPU threads. Results repeat exactly at an equal count.")
    ] = 1,
    as_json: options.AsJson = False,
) -> None:
    """Train one method and score it on the test set."""
    from trainers.data.catalog import define_experiment, load_dataset, locate

    fixed = options.parse_settings(settings)
    Recipe.parse(method, fixed)  # refuse a typo before reading any image
    device = find_devices(device)[0]
    location = locate(dataset)
    data = load_dataset(location)
    recipe = Recipe.parse(method, data.shared.to_params() | fixed)
    job = Job.checked(
        experiment=define_experiment(
            location,
            data,
            backbone=backbone,
            epochs=epochs,
            precision=precision,
            joint_data=joint_data,
        ),
        method=recipe.method,
        params=recipe.to_params(),
        sessions=sessions,
        seed=seed,
        split="test",
        objective=DEFAULT_OBJECTIVE,
    )

    from trainers.hardware import occupy
    from trainers.joint import run_job

    say(f"Training {job.method} on {device}: {tables.experiment_note(job.experiment)}")
    occupy(device, threads)
    try:
        with _EpochDisplay() as display:
            result = run_job(job, data, device, display)
    except Diverged as error:
        say(f"Error: {error}")
        raise Exit(1) from None

    if as_json:
        request = job.model_dump(include={"method", "params", "seed", "experiment"})
        outcome = {
            k: v for k, v in asdict(result).items() if k not in ("predictions", "validation")
        }
        show_json(request | outcome)
    else:
        show(*_describe(job, result))


def _describe(job: Job, result: Result) -> list[RenderableType]:
    rows = tables.table("session", "overall", "base", "new")
    for scores in result.sessions:
        accuracies = (scores.acc, scores.base_acc, scores.inc_acc)
        rows.add_row(str(scores.session), *map(tables.percent, accuracies))
    names = [name for name in ("gacc_last", "harmonic", "aacc", "gacc") if name in result.metrics]
    return [
        f"{job.method}, seed {job.seed}: accuracy in % on the test set.",
        "",
        rows,
        "",
        ", ".join(f"{name} {tables.percent(result.metrics[name])}" for name in names),
        f"Trained in {result.train_seconds:.1f} s on {result.hardware['device']}.",
    ]
