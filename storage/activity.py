"""Who is working, and how each attempt ended."""

import uuid
from dataclasses import asdict, dataclass, fields

from sqlalchemy import delete, func, insert, select, update

from storage.database import Database
from storage.schema import DONE, attempts, jobs, workers
from storage.studies import Json, StudyRow, belongs_to

FORGET_AFTER_SECONDS = 3600  # beyond its lease


@dataclass(frozen=True)
class WorkerRow:
    name: str
    host: str
    device: str
    only_root_id: uuid.UUID | None
    lease_seconds: float


@dataclass(frozen=True)
class AttemptRow:
    job_id: int
    attempt: int
    worker: str
    started_at: float
    seen_at: float
    from_epoch: int
    ending: str | None
    reason: str | None


@dataclass(frozen=True)
class FailedAttempt:
    """An attempt that ended without a result, with its job."""

    attempt: AttemptRow
    role: str
    number: int
    spec: Json


_ATTEMPT_COLUMNS = [attempts.c[field.name] for field in fields(AttemptRow)]


def check_in(db: Database, worker: WorkerRow) -> None:
    now = db.backend.now
    with db.transaction() as connection:
        known = update(workers).filter_by(name=worker.name)
        if not connection.execute(known.values(**asdict(worker), seen_at=now)).rowcount:
            connection.execute(insert(workers).values(**asdict(worker), seen_at=now))


def check_out(db: Database, name: str) -> None:
    """Remove a worker's row, and the rows of workers that vanished long ago."""
    long_gone = db.backend.now - workers.c.seen_at > workers.c.lease_seconds + FORGET_AFTER_SECONDS
    with db.transaction() as connection:
        connection.execute(delete(workers).where((workers.c.name == name) | long_gone))


def list_workers(db: Database) -> list[tuple[WorkerRow, float]]:
    """Return each worker with the seconds since it was last seen."""
    silence = db.backend.now - workers.c.seen_at
    query = (
        select(silence, *(workers.c[field.name] for field in fields(WorkerRow)))
        .where(silence < workers.c.lease_seconds + FORGET_AFTER_SECONDS)
        .order_by(workers.c.name)
    )
    return [(WorkerRow(*row), max(0, seconds)) for seconds, *row in db.read(query)]


def list_attempts(db: Database, study: StudyRow, job_id: int | None = None) -> list[AttemptRow]:
    query = select(*_ATTEMPT_COLUMNS).join(jobs).where(belongs_to(study))
    if job_id is not None:
        query = query.where(jobs.c.id == job_id)
    return [AttemptRow(*row) for row in db.read(query.order_by(attempts.c.attempt))]


def latest_failed_attempts(db: Database, study: StudyRow, count: int) -> list[FailedAttempt]:
    query = (
        select(*_ATTEMPT_COLUMNS, *jobs.c["role", "number", "spec"])
        .join(jobs)
        .where(belongs_to(study), attempts.c.ending != DONE)
        .order_by(attempts.c.seen_at.desc())
        .limit(count)
    )
    return [FailedAttempt(AttemptRow(*row[:-3]), *row[-3:]) for row in reversed(db.read(query))]


def tally_attempts(db: Database, study: StudyRow) -> tuple[dict[str, int], float]:
    """Count the ended attempts by their ending, and add up the seconds of all attempts."""
    seconds = func.sum(attempts.c.seen_at - attempts.c.started_at)
    query = (
        select(attempts.c.ending, func.count(), seconds)
        .join(jobs)
        .where(belongs_to(study))
        .group_by(attempts.c.ending)
        .order_by(attempts.c.ending)
    )
    rows = db.read(query)
    return {ending: count for ending, count, _ in rows if ending}, sum(row[2] for row in rows)
