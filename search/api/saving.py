"""The model of a study's best recipe: taken from the database where it is there, else trained."""

import uuid
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from search.analysis.results import StudyResults, require_study
from search.planning.jobs import new_job
from spaces.errors import InputError
from spaces.jobs import AnyJob, Job, Need, parse_job
from spaces.recipe import Recipe
from storage.database import Database
from storage.schema import SUPPORT
from storage.studies import find_artifact
from trainers.data.catalog import find_dataset
from trainers.data.dataset import Dataset
from trainers.model_file import TrainedModel
from trainers.results import Progress
from trainers.run import LocalContext, train_model


def best_model(
    db: Database,
    results: StudyResults,
    row: str | None,
    all_images: bool,
    data_root: Path | None,
    device: str,
    report: Callable[[AnyJob | None, Progress], None],
) -> TrainedModel:
    job = _job_of(results, row)
    dataset = find_dataset(job.experiment, data_root)
    if all_images:
        job, dataset = on_all_images(job, dataset)
    stored = partial(_stored, db, require_study(db, results.name).root_id)
    context = LocalContext(dataset, device, report, job=job, stored=stored)
    weights = stored(job)
    return train_model(job, _without_test_set(dataset), device, context, weights)[1]


def on_all_images(job: Job, dataset: Dataset) -> tuple[Job, Dataset]:
    """The spare and test images too. Nothing is then left to score it on."""
    if job.experiment.standard_split is not None:
        raise InputError(
            "--all-images is for your own data. A benchmark's test set must stay apart."
        )
    images = dataset.train + dataset.read_test()
    whole = replace(dataset, train=images, listed=np.ones(len(images), bool))
    changes = {"fingerprint": whole.fingerprint, "joint_data": "all", "validation": "rehearsal"}
    experiment = job.experiment.model_copy(update=changes)
    return job.model_copy(update={"experiment": experiment, "sessions": "last"}), _without_test_set(
        whole
    )


def _without_test_set(dataset: Dataset) -> Dataset:
    """A job scores what it trains. Here nobody reads the score, so one image a class will do."""
    stand_in = dataset.train.take(np.unique(dataset.train.labels, return_index=True)[1])
    return replace(dataset, read_test=lambda: stand_in)


def _job_of(results: StudyResults, row: str | None) -> Job:
    study = results.definition
    if results.comparison or row is not None:
        job = parse_job(results.row(row).outcomes[0].last_job.spec)
        assert isinstance(job, Job)
        return job
    best = results.best()
    last = len(study.experiment.task_sizes) - 1
    job = study.test_jobs(Recipe.parse(best.method, best.params), last)[0]
    return job if results.verdict else job.model_copy(update={"seed": study.seed})


def _stored(db: Database, root_id: uuid.UUID, need: Need) -> bytes | None:
    return find_artifact(db, new_job(SUPPORT, need).key, root_id)
