"""`search run`: one job, trained in this process and scored on the test set. Nothing is stored."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Context, Option

from search.api.files import check_saving, write_whole
from search.cli import options
from search.cli.tables import experiment_note, show_blocks
from search.execution.devices import find_devices
from search.reporting.formatting import Grid, percent
from search.reporting.progress import EpochDisplay
from search.reporting.summary import ACCURACIES
from search.reporting.terminal import say, show, show_json
from spaces.errors import InputError
from spaces.experiment import Sessions, choices_in
from spaces.jobs import Job
from spaces.recipe import Recipe
from spaces.registry import BUILT_IN, every_technique
from spaces.space import Space
from spaces.study import DEFAULT_OBJECTIVE, DEFAULT_SEED
from trainers.results import JobFailed, Result

if TYPE_CHECKING:
    from trainers.model_file import TrainedModel
    from trainers.run import LocalContext

JSON_FIELDS = {"params", "split", "scored_on", "metrics", "sessions", "train_seconds"}
JSON_FIELDS |= {"hardware", "protocol", "flops", "parameters"}


def run(
    context: Context,
    method: Annotated[
        str,
        Option(
            help="joint (standard), joint-paper, joint-full, an FSCIL method, or techniques "
            f"joined by +: {', '.join(BUILT_IN)}."
        ),
    ],
    sessions: Annotated[Sessions, Option(help="Each session is a training of its own.")] = "all",
    seed: Annotated[int, Option(help="Seed of training; the split stays the same.")] = DEFAULT_SEED,
    config: options.Config = None,
    dataset: options.Dataset = "digits",
    data_root: options.DataRoot = None,
    image_size: options.ImageSize = None,
    flip: options.Flip = None,
    shots: options.Shots = None,
    ways: options.Ways = None,
    base_classes: options.BaseClasses = None,
    new_classes: options.NewClasses = None,
    split_seed: options.SplitSeed = None,
    skip_bad: options.SkipBad = False,
    backbone: options.Backbone = None,
    weights: options.Weights = None,
    epochs: options.Epochs = None,
    joint_data: options.JointData = "nine-tenths",
    precision: options.Precision = "mixed",
    settings: options.Settings = None,
    device: options.Device = "auto",
    threads: Annotated[
        int, Option(min=1, max=1024, help="CPU threads. Results repeat exactly at an equal count.")
    ] = 1,
    save: options.Save = None,
    all_images: options.AllImages = False,
    as_json: options.AsJson = False,
) -> None:
    """Train one method and score it on the test set."""
    check_saving(save, all_images)
    from trainers.preparation import prepare

    # A file may serve many methods, so it may set techniques that this one lacks. A flag may not.
    file, flagged = options.experiment_file(context), options.parse_settings(settings)
    from_file = Space.parse(file.settings, file.ranges, every_technique()).chosen_values()
    own_keys = Recipe.parse(method, flagged).all_params()
    fixed = {key: value for key, value in from_file.items() if key in own_keys} | flagged

    device = find_devices(device)[0]
    prepared = prepare(dataset, choices_in(context.params), data_root, scores_test=True)
    data = prepared.dataset
    job = Job.of(
        Recipe.parse(method, prepared.defaults(method) | fixed),
        experiment=prepared.experiment,
        sessions=sessions,
        seed=seed,
        split="test",
        objective=DEFAULT_OBJECTIVE,
    )
    job.recipe().check_budget(job.experiment.epochs)

    from search.api.saving import on_all_images
    from trainers.engine.hardware import configure_device
    from trainers.run import LocalContext, train_model

    final = on_all_images(job, data) if all_images else None
    say(f"Training {job.method} on {device}: {experiment_note(job.experiment)}")
    configure_device(device, threads)
    with EpochDisplay() as display:
        result, model = train_model(
            job, data, device, LocalContext(data, device, display.report, job=job)
        )
    estimate = None
    try:
        if save and not final:
            _save(model, save)
        if result.metrics["inc_acc"] is None:
            with EpochDisplay() as display:
                estimate = _estimate(job, LocalContext(data, device, display.report))
    finally:  # whatever becomes of those
        if as_json:
            show_json(_as_json(method, job, result, estimate))
        else:
            _show(job, result, estimate)
    if save and final:
        say("Training once more, on all images. The scores are those of the first training.")
        with EpochDisplay() as display:
            local = LocalContext(final[1], device, display.report)
            _save(train_model(*final, device, local)[1], save)


def _as_json(method: str, job: Job, result: Result, estimate: Result | None) -> dict[str, object]:
    return {
        "method": method,
        "seed": job.seed,
        "experiment": job.experiment.model_dump(),
        "estimate": estimate and {"validation": estimate.validation, "metrics": estimate.metrics},
        **{key: value for key, value in asdict(result).items() if key in JSON_FIELDS},
    }


def _save(model: "TrainedModel", file: Path) -> None:
    write_whole(file, model.to_bytes())
    say(f"Wrote {file}.")


def _estimate(job: Job, context: "LocalContext") -> Result | None:
    say("Training once more, to estimate the accuracy on new classes.")
    try:
        return context.run(job.model_copy(update={"split": "validation", "sessions": "last"}))
    except (InputError, JobFailed) as error:
        say(f"Warning: there is no estimate. {error}")
        return None


def _show(job: Job, result: Result, estimate: Result | None) -> None:
    rows = [
        [str(s.session), *map(percent, (s.acc, s.base_acc, s.inc_acc))] for s in result.sessions
    ]
    names = [name for name in ("gacc_last", "harmonic", "aacc", "gacc") if name in result.metrics]
    show_blocks(
        f"{job.method}, seed {job.seed}: accuracy in % on the test set.\n"
        + job.experiment.describe(),
        Grid(["session", "overall", "base", "new"], [*rows]),
        ", ".join(f"{name} {percent(result.metrics[name])}" for name in names)
        + f". Trained in {result.train_seconds:.1f} s on {result.hardware['device']}.",
    )
    if estimate:
        scores = ", ".join(f"{ACCURACIES[m]} {percent(estimate.metrics[m])}" for m in ACCURACIES)
        show(f"\nNew classes are unmeasured. The {estimate.validation} estimate: {scores}.")
