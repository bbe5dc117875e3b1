"""The model of a study's best recipe: taken from the database where it is there, else trained."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from search.api.files import require_new, write_whole, write_with_private
from search.api.use_case import use_case
from search.execution.devices import find_devices
from search.render.progress import EpochDisplay
from search.render.terminal import say
from search.requests.studies import SaveModelRequest
from search.results.results import StudyResults, read_results
from search.results.rule import decision_rule
from spaces.errors import InputError
from spaces.experiment import spelled_epochs
from spaces.jobs import AnyJob, Job, Need, WeightsJob, parse_job
from spaces.stored_recipe import StoredRecipe
from storage.database import Database
from storage.studies import JobRow, needed_ids, read_artifact, read_manifest
from trainers.data.catalog import find_classes, find_dataset
from trainers.data.dataset import Dataset
from trainers.data.replicates import replicated
from trainers.engine.hardware import training_on
from trainers.model.file import TrainedModel
from trainers.model.private_file import private_bytes, private_names
from trainers.run.fit import fitted_model
from trainers.run.job import LocalContext, train_model
from trainers.runtime.results import HeadScore
from trainers.validation.session_data import SessionData


@use_case(SaveModelRequest)
def save_model(request: SaveModelRequest) -> Path:
    """Write the model of a search's winner, a benchmark's row or a study's best trial.

    Its weights come from the database if they are there, and are trained otherwise.

    Example:
        search.save_model("table", "teen.safetensors", row="teen")
    """
    require_new(file := Path(request.save))
    with Database(request.storage) as db:
        results = read_results(db, request.name)
        device = find_devices(request.device)[0]
        if results.is_fit and request.all_images:
            raise InputError(
                "A fit's model has all of its training images, so it takes no --all-images. To "
                "add a test folder, run: search learn MODEL PHOTOS/test --save NEW"
            )
        if results.is_fit and request.row is None:
            model = model_of_fit(db, results, request.data_folder, device)
        else:
            model = _model_of_recipe(db, results, request, device)
    epochs = model.card.experiment.epochs
    training = spelled_epochs(epochs) if epochs else "frozen"
    write_model(model, file, f": {model.card.method}, {training}")
    return file


def write_model(model: TrainedModel, file: Path, remark: str = "") -> Path | None:
    """Write a model, and say so. Return its private file, if it has one."""
    content = model.to_bytes()
    if not model.known:
        write_whole(file, content)
        say(f"Wrote {file}{remark}.")
        return None
    names = private_names(file, content)
    private = write_with_private(file, content, names, private_bytes(model.known, content))
    say(f"Wrote {file}{remark}. That is the file to ship.")
    say(f"Keep {private} to yourself: it describes each image, and `search learn` needs it.")
    distinct = np.unique([model.known.labels, model.known.keys], axis=1)[0]
    sizes = zip(model.card.class_names, np.bincount(distinct), strict=True)
    if lone := [name for name, size in sizes if size == 1]:
        say(f"The weights of a class describe its image, if it has only one: {', '.join(lone)}.")
    return private


def model_of_fit(
    db: Database, results: StudyResults, data_root: Path | None, device: str
) -> TrainedModel:
    chosen = results.chosen_by_fit()
    job, calibration = chosen.job, chosen.result["calibration"]
    dataset = find_dataset(job.experiment, data_root, read_manifest(db, results.history.root.id))
    final = [row for row in results.history.jobs if row.spec.get("fold", 0) is None]
    kept = _KeptArtifacts(db, [chosen.row, *final])
    with _working_here(kept, job, dataset, device) as context:
        model = fitted_model(job, calibration, dataset, device, context)
    assert model.known
    model = replace(model, known=model.known.with_relabelled(chosen.marks.relabelled))
    return model.with_commits(results.definition.commits).with_rule(decision_rule(results.history))


def _model_of_recipe(
    db: Database, results: StudyResults, request: SaveModelRequest, device: str
) -> TrainedModel:
    recipe, (scored, *_) = results.best_recipe(request.row)
    recipe.require_plugins()
    job, kept = _test_job(results, recipe, scored), _KeptArtifacts(db, [scored])
    manifest = read_manifest(db, results.history.root.id)
    try:
        dataset = find_dataset(job.experiment, request.data_folder, manifest)
    except InputError:
        names = (scored.result or {}).get("class_names")
        may_differ = names and results.definition.reads_folder_otherwise
        found = (
            find_classes(job.experiment, request.data_folder, names or ()) if may_differ else None
        )
        if found is None:
            raise
        dataset = found
    is_as_trained = dataset.fingerprint == job.experiment.fingerprint
    # Today's rules might choose another head or offset than the ones that were scored.
    chosen = next((HeadScore(**head) for head in (scored.result or {}).get("heads", [])), None)
    if request.all_images:
        (job, dataset), chosen = on_all_images(job, dataset), None
    with _working_here(kept, job, dataset, device) as context:
        untested = _without_test_set(dataset)
        _, model = train_model(job, untested, device, context, kept.read(job), chosen)
    model = model.with_commits(results.definition.commits)
    if is_as_trained or request.all_images:
        return model
    say(
        f"Warning: {job.experiment.dataset} is now split otherwise than when this model was "
        "trained. It has its kept weights, but no calibration, and any head is fitted anew."
    )
    return replace(model, card=model.card.model_copy(update={"calibration": None}))


@contextmanager
def _working_here(
    kept: "_KeptArtifacts", job: AnyJob, dataset: Dataset, device: str
) -> Iterator[LocalContext]:
    with training_on(device, threads=1), EpochDisplay() as display:
        yield LocalContext(dataset, device, display.report, job=job, stored=kept.read)


def on_all_images(job: Job, dataset: Dataset) -> tuple[Job, Dataset]:
    """Add the spare and test images to a job's training set. None is then left to score it on."""
    if job.experiment.standard_split is not None:
        raise InputError(
            "--all-images is for your own data. A standard dataset's test set must stay apart."
        )
    dataset = replicated(dataset, job.experiment)
    if job.recipe().is_tuned():  # no spare image will be left, so it must be able to rehearse
        SessionData(
            dataset, job.experiment.model_copy(update={"validation": "rehearsal"}), "validation"
        )
    images = dataset.train + dataset.read_test()
    whole = replace(dataset, train=images, listed=np.ones(len(images), bool))
    changes = {"fingerprint": whole.fingerprint, "joint_data": "all", "validation": "rehearsal"}
    experiment = job.experiment.in_order(1, False).with_draw(1).model_copy(update=changes)
    return job.model_copy(update={"experiment": experiment, "sessions": "last"}), _without_test_set(
        whole
    )


def _without_test_set(dataset: Dataset) -> Dataset:
    """Score on one training image a class, since every job scores and nobody reads this score."""
    stand_in = dataset.train.take(np.unique(dataset.train.labels, return_index=True)[1])
    return replace(dataset, read_test=lambda: stand_in)


def _test_job(results: StudyResults, recipe: StoredRecipe, scored: JobRow) -> Job:
    """Return the job that has the model. A trial was only validated, so it gets a new one."""
    job = parse_job(scored.spec)
    if isinstance(job, Job) and job.split == "test":
        return job
    study = results.definition
    run = study.run_of(study.experiment.at_budget(job.experiment.epochs), study.seed)
    return run.test_jobs(recipe.recipe(), study.objective)[-1]


class _KeptArtifacts:
    """Finds what some stored jobs built, and what the jobs that they needed did."""

    def __init__(self, db: Database, jobs: Iterable[JobRow]) -> None:
        self.db, self.ids = db, dict[str, int]()
        for row in jobs:
            job = parse_job(row.spec)
            self._follow(job, row.id, job.has_todays_versions)

    def read(self, job: Need) -> bytes | None:
        job_id = self.ids.get(self._name(job))
        return read_artifact(self.db, job_id) if job_id else None

    def _follow(self, job: Need, job_id: int, is_current: bool) -> None:
        # An older rehearsal may have trained on images that today's validates on.
        if is_current or isinstance(job, WeightsJob) or not job.experiment.rehearses(job.split):
            self.ids[self._name(job)] = job_id
        # A job that a search has handed over in an earlier release names no needs.
        for need, needed_id in zip(job.needs(), needed_ids(self.db, job_id), strict=False):
            self._follow(need, needed_id, is_current)

    def _name(self, job: Need) -> str:
        return job.model_dump_json(exclude={"versions"})
