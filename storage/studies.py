"""Create studies and read them back."""

import uuid
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from typing import Any

from sqlalchemy import ColumnElement, func, insert, select

from storage.database import Database
from storage.schema import RUNNING, TRIAL, UNFINISHED, jobs, studies

Json = dict[str, Any]


@dataclass(frozen=True)
class StudyRow:
    id: uuid.UUID
    name: str
    definition: Json


@dataclass(frozen=True)
class NewJob:
    role: str
    number: int
    spec: Json
    searched: Json  # for Optuna: parameter name → {"value", "distribution"}


@dataclass(frozen=True)
class JobRow:
    id: int
    study_id: uuid.UUID
    role: str
    number: int
    spec: Json
    state: str
    attempt: int
    worker: str | None
    started_at: float | None
    finished_at: float | None
    progress: float
    value: float | None
    result: Json | None
    error: str | None


@dataclass
class Tally:
    trials: Counter[str]  # by state
    jobs: int = 0  # in every role
    unfinished: int = 0
    progress: float = 0.0  # in jobs: the finished ones, and fractions of those running


def create_study(db: Database, name: str, definition: Json, new_jobs: Sequence[NewJob]) -> StudyRow:
    """Write a study with all its jobs or nothing. If the name is taken, return that study."""
    with db.lock("studies"):
        if existing := find_study(db, name):
            return existing
        study = StudyRow(uuid.uuid4(), name, definition)
        with db.transaction() as connection:
            connection.execute(insert(studies).values(**asdict(study), created_at=db.backend.now))
            rows = [asdict(job) | {"study_id": study.id} for job in new_jobs]
            connection.execute(insert(jobs), rows)
        return study


def find_study(db: Database, name: str) -> StudyRow | None:
    return next(iter(list_studies(db, studies.c.name == name)), None)


def list_studies(db: Database, *conditions: ColumnElement[bool]) -> list[StudyRow]:
    query = select(studies.c.id, studies.c.name, studies.c.definition).where(*conditions)
    with db.transaction() as connection:
        return [StudyRow(*row) for row in connection.execute(query.order_by(studies.c.created_at))]


def jobs_in_role(db: Database, study: StudyRow, role: str) -> list[JobRow]:
    return _list_jobs(db, jobs.c.study_id == study.id, jobs.c.role == role)


def running_jobs(db: Database, study: StudyRow) -> list[JobRow]:
    return _list_jobs(db, jobs.c.study_id == study.id, jobs.c.state == RUNNING)


def tally(db: Database, study: StudyRow) -> Tally:
    query = (
        select(jobs.c.role, jobs.c.state, func.count(), func.sum(jobs.c.progress))
        .where(jobs.c.study_id == study.id)
        .group_by(jobs.c.role, jobs.c.state)
    )
    total = Tally(Counter())
    with db.transaction() as connection:
        for role, state, count, progress in connection.execute(query):
            total.trials[state] += count if role == TRIAL else 0
            total.jobs += count
            total.unfinished += count if state in UNFINISHED else 0
            total.progress += progress
    return total


def _list_jobs(db: Database, *conditions: ColumnElement[bool]) -> list[JobRow]:
    query = select(*(jobs.c[field.name] for field in fields(JobRow))).where(*conditions)
    with db.transaction() as connection:
        return [JobRow(*row) for row in connection.execute(query.order_by(jobs.c.id))]
