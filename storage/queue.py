"""Leases: each running job has one owner, and only the owner's writes count.

A claim raises the job's attempt number, and every later write requires that number. So a worker
that was presumed dead and replaced changes nothing, and every write is safe to repeat.
"""

import uuid
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, exists, insert, select, update

from storage.database import Database
from storage.schema import (
    COMPLETE,
    FAIL,
    RUNNING,
    UNFINISHED,
    WAITING,
    artifacts,
    jobs,
    needs,
    studies,
)
from storage.studies import Json, StudyRow, list_studies

LEASE_SECONDS = 60.0
MAX_CRASHES = 3
PART_BYTES = 4 * 2**20

Curve = Sequence[tuple[int, float]]  # (epochs done, objective)


@dataclass(frozen=True)
class Scope:
    """The searches that a worker is willing to work on, by the ids of their roots."""

    only: uuid.UUID | None = None
    avoided: Collection[uuid.UUID] = ()

    def includes(self, root_id: ColumnElement[uuid.UUID]) -> ColumnElement[bool]:
        allowed = root_id.not_in(list(self.avoided))
        return allowed if self.only is None else allowed & (root_id == self.only)


@dataclass(frozen=True)
class Claim:
    db: Database
    lease_seconds: float
    job_id: int
    attempt: int
    crashes: int
    study_id: uuid.UUID
    root_id: uuid.UUID
    study_name: str
    role: str
    number: int
    spec: Json

    def renew(self, progress: float, curve: Curve) -> bool:
        """Like every write here, return False if the job now belongs to someone else."""
        expiry = self.db.backend.now + self.lease_seconds
        return self._write(lease_expires_at=expiry, progress=progress, curve=curve)

    def needed_artifact(self, position: int) -> bytes | None:
        """What the job's need at this position built. None if it failed."""
        query = (
            select(artifacts.c.data)
            .join(needs, needs.c.needed_id == artifacts.c.job_id)
            .where(needs.c.job_id == self.job_id, needs.c.position == position)
        )
        with self.db.transaction() as connection:
            return b"".join(connection.scalars(query.order_by(artifacts.c.part))) or None

    def complete(
        self,
        value: float | None,
        result: Json,
        curve: Curve,
        predictions: Json | None = None,
        artifact: bytes | None = None,
    ) -> bool:
        outcome = {"value": value, "result": result, "predictions": predictions, "curve": curve}
        return self._finish(COMPLETE, artifact=artifact or b"", error=None, **outcome)

    def fail(self, error: str, curve: Curve) -> bool:
        return self._finish(FAIL, error=error, curve=curve)

    def crashed(self, error: str) -> bool:
        """The fault may lie with the machine and not the job, so the job gets more chances."""
        crashes = self.crashes + 1
        if crashes >= MAX_CRASHES:
            return self._finish(FAIL, error=f"Crashed {crashes} times: {error}", crashes=crashes)
        return self._requeue(error=error, crashes=crashes)

    def release(self, reason: str | None = None) -> bool:
        """Hand the job back, through no fault of its own."""
        return self._requeue(error=reason)

    def _requeue(self, **values: Any) -> bool:
        return self._write(state=WAITING, worker=None, progress=0, published=False, **values)

    def _finish(self, state: str, **values: Any) -> bool:
        now = self.db.backend.now
        return self._write(state=state, finished_at=now, progress=1, published=False, **values)

    def _write(self, artifact: bytes = b"", **values: Any) -> bool:
        owned = update(jobs).where(
            jobs.c.id == self.job_id, jobs.c.attempt == self.attempt, jobs.c.state == RUNNING
        )
        with self.db.transaction() as connection:
            if not connection.execute(owned.values(**values)).rowcount:
                return False
            for part, start in enumerate(range(0, len(artifact), PART_BYTES)):
                data = artifact[start : start + PART_BYTES]
                connection.execute(
                    insert(artifacts).values(job_id=self.job_id, part=part, data=data)
                )
            return True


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
    needed = jobs.alias("needed")
    blocked = exists().where(
        needs.c.job_id == jobs.c.id,
        needs.c.needed_id == needed.c.id,
        needed.c.state.in_(UNFINISHED),
    )
    for available in (abandoned, (jobs.c.state == WAITING) & ~blocked):
        first = (
            select(jobs.c.id)
            .where(available, scope.includes(jobs.c.root_id))
            .order_by(jobs.c.id)
            .limit(1)
        )
        take = (
            update(jobs)
            .where(jobs.c.id == first.with_for_update(skip_locked=True).scalar_subquery())
            .values(
                state=RUNNING,
                attempt=jobs.c.attempt + 1,
                worker=worker,
                lease_expires_at=now + lease_seconds,
                started_at=now,
                progress=0,
                curve=[],
                published=False,
            )
            .returning(
                jobs.c.id.label("job_id"),
                *jobs.c["attempt", "crashes", "study_id", "root_id", "role", "number", "spec"],
            )
        )
        with db.transaction() as connection:
            if job := connection.execute(take).first():
                named = select(studies.c.name).where(studies.c.id == job.study_id)
                name = connection.execute(named).scalar_one()
                return Claim(db, lease_seconds, study_name=name, **job._asdict())
    return None


def open_searches(db: Database, scope: Scope) -> list[StudyRow]:
    return list_studies(db, studies.c.is_open, scope.includes(studies.c.id))


def has_unfinished_jobs(db: Database, root: StudyRow) -> bool:
    query = select(exists().where(jobs.c.root_id == root.id, jobs.c.state.in_(UNFINISHED)))
    with db.transaction() as connection:
        return bool(connection.scalar(query))
