"""The model of a study's best recipe: taken from the database where it is there, else trained."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from search.api.files import require_new, write_whole
from search.api.use_case import use_case
from search.execution.devices import find_devices
from search.planning.jobs import new_job
from search.planning.plans import read_results
from search.render.progress import EpochDisplay
from search.render.terminal import say
from search.requests.studies import SaveModelRequest
from search.results.results import StudyResults
from spaces.errors import InputError
from spaces.experiment import spelled_epochs
from spaces.jobs import AnyJob, Job, Need, parse_job
from spaces.recipe import Recipe
from spaces.study import SearchDefinition
from storage.database import Database
from storage.schema import SUPPORT
from storage.studies import find_artifact
from trainers.data.catalog import find_dataset
from trainers.data.dataset import Dataset
from trainers.engine.checkpoints import CheckpointedRun
from trainers.engine.hardware import Hardware, training_on
from trainers.model.file import TrainedModel
from trainers.model.refitting import fitted_model
from trainers.run.fit import OneTask
from trainers.run.job import LocalContext, train_model
from trainers.validation.folds import Tuned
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
        if results.is_fit and request.row is None:
            model = model_of_fit(db, results, request.data_folder, device)
        else:
            model = _model_of_recipe(db, results, request, device)
    write_whole(file, model.to_bytes())
    epochs = model.card.experiment.epochs
    say(f"Wrote {file}: {model.card.method}, {spelled_epochs(epochs) if epochs else 'frozen'}.")
    return file


def model_of_fit(
    db: Database, results: StudyResults, data_root: Path | None, device: str
) -> TrainedModel:
    chosen = results.chosen_by_fit()
    job, tuned = chosen.job, Tuned.from_stored(chosen.result["calibration"])
    dataset = find_dataset(job.experiment, data_root)
    with _working_here(db, results, job, dataset, device) as context:
        hardware = Hardware.choose(device, job.experiment.precision)
        task = OneTask(job.experiment, dataset, hardware, CheckpointedRun(context))
        return fitted_model(job, tuned, task)


def _model_of_recipe(
    db: Database, results: StudyResults, request: SaveModelRequest, device: str
) -> TrainedModel:
    job = _job_of(results, request.row)
    job.require_plugins()
    dataset = find_dataset(job.experiment, request.data_folder)
    if request.all_images:
        job, dataset = on_all_images(job, dataset)
    with _working_here(db, results, job, dataset, device) as context:
        return train_model(job, _without_test_set(dataset), device, context, context.stored(job))[1]


@contextmanager
def _working_here(
    db: Database, results: StudyResults, job: AnyJob, dataset: Dataset, device: str
) -> Iterator[LocalContext]:
    with training_on(device, threads=1), EpochDisplay() as display:
        stored = partial(_stored, db, results)
        yield LocalContext(dataset, device, display.report, job=job, stored=stored)


def on_all_images(job: Job, dataset: Dataset) -> tuple[Job, Dataset]:
    """Add the spare and test images to a job's training set. None is then left to score it on."""
    if job.experiment.standard_split is not None:
        raise InputError(
            "--all-images is for your own data. A standard dataset's test set must stay apart."
        )
    if job.recipe().is_tuned():  # no spare image will be left, so it must be able to rehearse
        SessionData(
            dataset, job.experiment.model_copy(update={"validation": "rehearsal"}), "validation"
        )
    images = dataset.train + dataset.read_test()
    whole = replace(dataset, train=images, listed=np.ones(len(images), bool))
    changes = {"fingerprint": whole.fingerprint, "joint_data": "all", "validation": "rehearsal"}
    experiment = job.experiment.model_copy(update=changes)
    return job.model_copy(update={"experiment": experiment, "sessions": "last"}), _without_test_set(
        whole
    )


def _without_test_set(dataset: Dataset) -> Dataset:
    """Score on one training image a class, since every job scores and nobody reads this score."""
    stand_in = dataset.train.take(np.unique(dataset.train.labels, return_index=True)[1])
    return replace(dataset, read_test=lambda: stand_in)


def _job_of(results: StudyResults, row: str | None) -> Job:
    study = results.definition
    if results.is_benchmark or row is not None:
        job = parse_job(results.row(row).outcomes[0].last_job.spec)
        assert isinstance(job, Job)
        return job
    best = results.best()
    recipe = Recipe.parse(best.method, best.params)
    study.require_plugins(only=best.method.split("+"))
    run = study.run(study.seed)
    if results.verdict and isinstance(study, SearchDefinition):
        run = study.test_runs[0]
    return run.test_jobs(recipe, study.objective)[-1]


def _stored(db: Database, results: StudyResults, need: Need) -> bytes | None:
    row = new_job(results.definition, SUPPORT, need)
    return find_artifact(db, [row.key, *row.aliases], results.study.root_id, only_own=row.fresh)
