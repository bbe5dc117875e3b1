"""Read studies and their jobs."""

import uuid
from collections import Counter
from dataclasses import dataclass, fields
from typing import Any

from sqlalchemy import ColumnElement, Connection, func, select

from storage.blobs import read_blob
from storage.database import Database
from storage.schema import (
    COMPLETE,
    IS_SHARING,
    RUNNING,
    SUPPORT,
    TRIAL,
    UNFINISHED,
    WAITING,
    artifacts,
    jobs,
    manifests,
    needs,
    rows,
    studies,
)
from storage.sharing import holder_of

Json = dict[str, Any]


@dataclass(frozen=True)
class StudyRow:
    id: uuid.UUID
    name: str
    root_id: uuid.UUID
    stage: str | None
    definition: Json
    is_open: bool
    verdict: Json | None
    cancelled: bool = False
    sealed: bool = False


@dataclass(frozen=True)
class JobRow:
    id: int
    study_id: uuid.UUID
    role: str
    number: int
    spec: Json
    key: str = ""
    state: str = WAITING
    attempt: int = 0
    worker: str | None = None
    started_at: float | None = None
    finished_at: float | None = None
    progress: float = 0.0
    value: float | None = None
    result: Json | None = None
    error: str | None = None
    epoch: int = 0
    epochs: int | None = None
    retry_of: int | None = None


@dataclass
class Tally:
    trials: Counter[str]  # by state; repeats count too, and supporting jobs do not
    jobs: int = 0  # in every role
    unfinished: int = 0
    progress: float = 0.0  # in jobs: the finished ones, and fractions of those running
    reused: int = 0  # jobs that were complete from the start


def find_study(db: Database, name: str) -> StudyRow | None:
    return next(iter(list_studies(db, studies.c.name == name)), None)


def studies_of_search(db: Database, root_id: uuid.UUID) -> list[StudyRow]:
    """The root, then its stages in order."""
    return list_studies(db, studies.c.root_id == root_id)


def list_studies(db: Database, *conditions: ColumnElement[bool]) -> list[StudyRow]:
    with db.transaction() as connection:
        return read_studies(connection, *conditions)


def read_studies(connection: Connection, *conditions: ColumnElement[bool]) -> list[StudyRow]:
    """For whoever holds a lock: a pooler may have no second connection to give."""
    root = studies.alias("root")
    query = (
        select(*(studies.c[field.name] for field in fields(StudyRow)))
        .join(root, root.c.id == studies.c.root_id)
        .where(*conditions)
        .order_by(root.c.created_at, root.c.id, studies.c.position)
    )
    return [StudyRow(*row) for row in connection.execute(query)]


def list_jobs(db: Database, study: StudyRow, only_running: bool = False) -> list[JobRow]:
    query = select(*(jobs.c[field.name] for field in fields(JobRow))).where(belongs_to(study))
    if only_running:
        query = query.where(jobs.c.state == RUNNING)
    return [JobRow(*row) for row in db.read(query.order_by(jobs.c.id))]


def finished_job_ids(db: Database, study: StudyRow) -> list[int]:
    """List the study's finished trials and repeats, in the order in which they finished."""
    query = select(jobs.c.id).where(belongs_to(study), jobs.c.role != SUPPORT)
    query = query.where(jobs.c.state.not_in(UNFINISHED)).order_by(jobs.c.finished_at, jobs.c.id)
    return [job_id for (job_id,) in db.read(query)]


def read_job(db: Database, job_id: int) -> tuple[JobRow, list[tuple[int, float]]]:
    """Read a job and its learning curve."""
    query = select(jobs.c.curve, *(jobs.c[field.name] for field in fields(JobRow)))
    ((curve, *row),) = db.read(query.filter_by(id=job_id))
    return JobRow(*row), [(epoch, value) for epoch, value in curve]


def read_rows(db: Database, root: StudyRow) -> list[Json]:
    query = select(rows.c.row).filter_by(root_id=root.id).order_by(rows.c.position)
    return [row for (row,) in db.read(query)]


def read_manifest(db: Database, root_id: uuid.UUID) -> bytes | None:
    found = db.read(select(manifests.c.data).filter_by(root_id=root_id))
    return found[0].data if found else None


def needed_ids(db: Database, job_id: int) -> list[int]:
    """List the jobs that this one was built on, in the order of its needs."""
    query = select(needs.c.needed_id).filter_by(job_id=job_id).where(~IS_SHARING)
    return [needed_id for (needed_id,) in db.read(query.order_by(needs.c.position))]


def read_artifact(db: Database, job_id: int) -> bytes | None:
    return read_blob(db.read, artifacts, holder_of(job_id))


def read_predictions(db: Database, job: JobRow) -> Json:
    with db.transaction() as connection:
        predictions: Json = connection.scalar(select(jobs.c.predictions).where(jobs.c.id == job.id))
    return predictions


def tally(db: Database, study: StudyRow) -> Tally:
    never_run = func.count().filter(jobs.c.attempt == 0)
    query = (
        select(jobs.c.role, jobs.c.state, func.count(), func.sum(jobs.c.progress), never_run)
        .where(belongs_to(study))
        .group_by(jobs.c.role, jobs.c.state)
    )
    total = Tally(Counter())
    with db.transaction() as connection:
        for role, state, count, progress, untouched in connection.execute(query):
            total.trials[state] += count if role != SUPPORT else 0
            total.jobs += count
            total.unfinished += count if state in UNFINISHED else 0
            total.progress += progress
            total.reused += untouched if state == COMPLETE else 0
    return total


def count_first_tries(db: Database, root: StudyRow) -> Counter[uuid.UUID]:
    """Count a search's trials that are not retries, by study."""
    query = select(jobs.c.study_id, func.count()).group_by(jobs.c.study_id)
    counts = db.read(query.filter_by(root_id=root.id, role=TRIAL, retry_of=None))
    return Counter({count[0]: count[1] for count in counts})


def belongs_to(study: StudyRow) -> ColumnElement[bool]:
    """A root has its stages' jobs too."""
    return (jobs.c.study_id if study.stage else jobs.c.root_id) == study.id
