"""One job, trained in this process and scored on the test set. Nothing is stored."""

from collections.abc import Callable
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import Any

from search.api.files import require_new
from search.api.saving import on_all_images, write_model
from search.api.use_case import use_case
from search.execution.devices import find_devices
from search.records import Cost, RunResult, StageCost, ValidationEstimate
from search.render.formatting import experiment_note, labels_note, percent
from search.render.progress import EpochDisplay
from search.render.terminal import say
from search.requests.training import RunRequest
from spaces import registry
from spaces.errors import InputError
from spaces.jobs import AnyJob, BaseLimit, Job, Need, WeightsJob, is_training
from spaces.recipe import STANDARD, Recipe
from spaces.runs import Run
from spaces.space import Space
from spaces.variation import Variation, without_variation
from trainers.data.dataset import Dataset
from trainers.engine.hardware import training_on
from trainers.model.file import TrainedModel
from trainers.run.costs import COMMAND_START
from trainers.run.footprint import memory_bytes
from trainers.run.job import LocalContext, train_model
from trainers.run.preparation import Prepared, prepare
from trainers.run.probe import Probe
from trainers.runtime.results import JobFailed, Result


def _say_scores(scores: RunResult) -> None:
    shown = (
        f"{name} {percent(scores.metrics[name])}" for name in ("acc_last", "base_acc", "inc_acc")
    )
    say(f"{scores.method} on the test set: {', '.join(shown)}.")


@use_case(RunRequest)
def run(request: RunRequest, show: Callable[[RunResult], None] = _say_scores) -> RunResult | Cost:
    """Train one method in this process and score it on the test set, without a database.

    Example:
        result = search.run("ldam", epochs=2, settings={"ldam.scale": 16})
        print(result.metrics["inc_acc"])
    """
    if request.save:
        require_new(Path(request.save))
    elif request.all_images:
        raise InputError("--all-images goes with --save FILE.")
    # A file may serve many methods, so it may set techniques that this one lacks. A flag may not.
    file, given = request.file, dict(request.settings or {})
    # A trial's params name what it changed of its experiment, and may be given as they are.
    choices = request.choices() | Variation.from_params(given).to_params()
    given = without_variation(given)
    from_file = Space.parse(file.settings, file.ranges, registry.every_technique()).chosen_values()
    own_keys = Recipe.parse(request.method, given).all_params()
    fixed = {key: value for key, value in from_file.items() if key in own_keys} | given

    device = find_devices(request.device)[0]
    prepared = prepare(request.dataset, choices, request.data_folder, scores_test=True)
    defaults = partial(prepared.defaults, as_published=request.as_published)
    recipe = Recipe.parse(request.method, defaults(request.method) | fixed)
    recipe.check(prepared.experiment)
    request.check_rates(recipe.solvers())
    limit = None
    if request.reference and request.max_base_drop is None:
        raise InputError("--reference goes with --max-base-drop POINTS.")
    if request.max_base_drop is not None:
        if not recipe.is_tuned():
            raise InputError(
                f"--max-base-drop needs an offset to choose. Give --method {recipe.method}+offset."
            )
        reference = file.reference | dict(request.reference or {})
        baseline = Recipe.parse(STANDARD, defaults(STANDARD) | reference)
        limit = BaseLimit(points=request.max_base_drop, standard=baseline.to_params())
        limit.check(recipe, prepared.experiment)
    seeded = Run(experiment=prepared.experiment, seed=request.seed, base_limit=limit)
    job = seeded.job(recipe, request.objective, "test", request.sessions)
    with training_on(device, request.threads):
        if not request.dry_run:
            return _train(request, job, prepared, device, show)
        labels = labels_note(job.experiment, prepared.labels_per_class())
        say(f"Timing a few steps on {device}: {experiment_note(job.experiment)} {labels}".strip())
        standard = seeded.job(recipe.keeping([]), request.objective, "test")
        return _cost(job, Probe(prepared.dataset, standard, device), device)


def _train(
    request: RunRequest,
    job: Job,
    prepared: Prepared,
    device: str,
    show: Callable[[RunResult], None],
) -> RunResult:
    data, commits = prepared.dataset, prepared.commits
    final = on_all_images(job, data) if request.all_images else None
    say(f"Training {job.method} on {device}: {experiment_note(job.experiment)}")
    train = partial(_train_model, device=device, memo={})  # so that a shared need runs once
    result, model = train(job, data)
    copied = {f.name: getattr(result, f.name) for f in fields(RunResult) if hasattr(result, f.name)}
    copied |= {"method": request.method, "sessions": tuple(result.sessions)}
    copied |= {"heads": tuple(result.heads)}
    labels = {"labels_per_class": list(result.protocol["labels_per_class"])}
    scores = RunResult(
        **copied, seed=job.seed, experiment=job.experiment.model_dump() | labels, estimate=None
    )
    try:
        if request.save and not final:
            write_model(model.with_commits(commits), Path(request.save))
        if result.metrics["inc_acc"] is None:
            scores = replace(scores, estimate=_estimate(job, data, train))
    finally:  # whatever becomes of those steps, the scores are not lost
        show(scores)
    if request.save and final:
        say("Training once more, on all images. The scores are those of the first training.")
        write_model(train(*final)[1].with_commits(commits), Path(request.save))
    return scores


def _train_model(
    job: Job, data: Dataset, device: str, memo: dict[str, Any]
) -> tuple[Result, TrainedModel]:
    with EpochDisplay() as display:
        return train_model(job, data, device, LocalContext(data, device, display.report, memo, job))


def _estimate(
    job: Job, data: Dataset, train: Callable[[Job, Dataset], tuple[Result, TrainedModel]]
) -> ValidationEstimate | None:
    say("Training once more, to estimate the accuracy on new classes.")
    validating = job.model_copy(update={"split": "validation", "sessions": "last"})
    try:
        result = train(job.calibration() or validating, data)[0]
    except (InputError, JobFailed) as error:
        say(f"Warning: there is no estimate. {error}")
        return None
    return ValidationEstimate(validation=result.validation, metrics=result.metrics)


def _cost(job: Job, probe: Probe, device: str) -> Cost:
    def trainings(need: Need) -> list[AnyJob]:
        if isinstance(need, WeightsJob):
            return []
        return [need, *(job for inner in need.needs() for job in trainings(inner))]

    jobs = list({each.model_dump_json(): each for each in trainings(job)}.values())
    seconds = sum(map(probe.seconds, jobs))
    stage = StageCost(
        stage=job.method, trials=0, trainings=sum(map(is_training, jobs)), seconds=seconds
    )
    memory = max(map(memory_bytes, jobs))
    return Cost(
        stages=(stage,), devices=(device,), memory_bytes=memory, start_seconds=COMMAND_START
    )
