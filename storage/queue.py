"""Hand out jobs, each to one worker at a time, for as long as it renews its lease."""

import uuid
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from sqlalchemy import ColumnElement, exists, func, insert, select, update

from storage.claims import IS_CANCELLED, Claim
from storage.database import Database
from storage.schema import LOST, RUNNING, TRIAL, UNFINISHED, WAITING, attempts, jobs, needs, studies
from storage.studies import Json, StudyRow, list_studies

LEASE_SECONDS = 60.0
MAX_LOSSES_IN_PLACE = 10


@dataclass(frozen=True)
class Scope:
    """What a worker is willing to work on. Searches are given by the ids of their roots."""

    only: uuid.UUID | None = None
    avoided: Collection[uuid.UUID] = ()
    avoided_jobs: Collection[int] = ()
    takes_over: bool = True  # jobs whose lease has run out
    among: Collection[int] | None = None  # the only jobs that it has room for

    def includes(self, root_id: ColumnElement[uuid.UUID]) -> ColumnElement[bool]:
        allowed = root_id.not_in(list(self.avoided))
        return allowed if self.only is None else allowed & (root_id == self.only)


def claim(
    db: Database, worker: str, scope: Scope, lease_seconds: float = LEASE_SECONDS
) -> Claim | None:
    """Take an abandoned job, else the oldest waiting one whose needs have finished."""
    now = db.backend.now
    # After a database restart, healthy workers get one lease period to renew.
    abandoned = (
        (jobs.c.state == RUNNING)
        & (jobs.c.lease_expires_at < now)
        & (db.backend.up_since + lease_seconds < now)
    )
    wanted = scope.includes(jobs.c.root_id) & jobs.c.id.not_in(list(scope.avoided_jobs))
    wanted &= ~IS_CANCELLED
    if scope.among is not None:
        wanted &= jobs.c.id.in_(list(scope.among))
    while scope.takes_over and (heir := _take(db, worker, wanted & abandoned, lease_seconds)):
        if (losses := heir.count_in_place(LOST)) < MAX_LOSSES_IN_PLACE:
            return heir
        heir.fail(
            f"{losses} workers vanished on it at the same point. It may use up their memory.",
            heir.curve,
        )
    return _take(db, worker, wanted & _is_ready(), lease_seconds)


def open_searches(db: Database, scope: Scope) -> list[StudyRow]:
    return list_studies(db, studies.c.is_open, ~studies.c.cancelled, scope.includes(studies.c.id))


def list_unfinished(db: Database, scope: Scope) -> dict[int, str]:
    """Return their states by their ids, the oldest first."""
    query = select(*jobs.c["id", "state"]).where(_is_unfinished_in(scope)).order_by(jobs.c.id)
    return {job.id: job.state for job in db.read(query)}


def read_specs(db: Database, scope: Scope, oldest_job: int) -> dict[int, Json]:
    query = select(*jobs.c["id", "spec"]).where(_is_unfinished_in(scope), jobs.c.id >= oldest_job)
    return {job.id: job.spec for job in db.read(query)}


def has_unfinished_jobs(db: Database, root: StudyRow) -> bool:
    query = select(exists().where(jobs.c.root_id == root.id, jobs.c.state.in_(UNFINISHED)))
    with db.transaction() as connection:
        return bool(connection.scalar(query))


def is_short_of_work(db: Database, root: StudyRow) -> bool:
    """Return whether an idle worker has nothing to take, and another trial would not pile up."""
    # Trials that all wait for one generator are no reason to queue ever more of them.
    trials = func.count().filter(jobs.c.role == TRIAL)
    running = func.count().filter(jobs.c.state == RUNNING)
    unfinished = (jobs.c.root_id == root.id) & jobs.c.state.in_(UNFINISHED)
    with db.transaction() as connection:
        if connection.scalar(select(jobs.c.id).where(unfinished, _is_ready()).limit(1)):
            return False
        return bool(connection.scalar(select(trials <= running).where(unfinished)))


@contextmanager
def planning(db: Database, root: StudyRow, lease_seconds: float) -> Iterator[bool]:
    """Whether it is this worker's turn to plan. Two would agree, but each would read every job."""
    now, of_root = db.backend.now, update(studies).filter_by(id=root.id)
    free = of_root.where(studies.c.is_open, func.coalesce(studies.c.planning_until, 0) < now)
    with db.transaction() as connection:
        is_ours = bool(connection.execute(free.values(planning_until=now + lease_seconds)).rowcount)
    try:
        yield is_ours
    finally:
        if is_ours:
            with db.transaction() as connection:
                connection.execute(of_root.values(planning_until=None))


def _is_unfinished_in(scope: Scope) -> ColumnElement[bool]:
    return jobs.c.state.in_(UNFINISHED) & scope.includes(jobs.c.root_id) & ~IS_CANCELLED


def _is_ready() -> ColumnElement[bool]:
    needed = jobs.alias("needed")
    blocked = exists().where(
        needs.c.job_id == jobs.c.id,
        needs.c.needed_id == needed.c.id,
        needed.c.state.in_(UNFINISHED),
    )
    return (jobs.c.state == WAITING) & ~blocked


def _take(
    db: Database, worker: str, available: ColumnElement[bool], lease_seconds: float
) -> Claim | None:
    now = db.backend.now
    first = select(jobs.c.id).where(available).order_by(jobs.c.id).limit(1)
    take = (
        update(jobs)
        .where(jobs.c.id == first.with_for_update(skip_locked=True).scalar_subquery())
        .values(
            state=RUNNING,
            attempt=jobs.c.attempt + 1,
            worker=worker,
            lease_expires_at=now + lease_seconds,
            started_at=now,
            published=False,
        )
        .returning(
            jobs.c.id.label("job_id"),
            *jobs.c["attempt", "crashes", "study_id", "root_id", "role", "number", "spec"],
            *jobs.c["saved_epoch", "epochs", "curve"],
        )
    )
    with db.transaction() as connection:
        if not (job := connection.execute(take).first()):
            return None
        if job.attempt > 1:
            unended = update(attempts).filter_by(job_id=job.job_id, ending=None)
            connection.execute(unended.values(ending=LOST, saved_epoch=job.saved_epoch))
        begun = {"worker": worker, "started_at": now, "seen_at": now, "from_epoch": job.saved_epoch}
        connection.execute(insert(attempts).values(job_id=job.job_id, attempt=job.attempt, **begun))
        name = connection.execute(select(studies.c.name).filter_by(id=job.study_id)).scalar_one()
        return Claim(db, lease_seconds, study_name=name, **job._asdict())
