"""Leases: each running job has one owner, and only the owner's writes count.

A claim raises the job's attempt number, and every later write requires that number. So a worker
that was presumed dead and replaced changes nothing, and every write is safe to repeat.
"""

import uuid
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, exists, select, update

from storage.database import Database
from storage.schema import COMPLETE, FAIL, RUNNING, UNFINISHED, WAITING, jobs, studies
from storage.studies import Json

LEASE_SECONDS = 60.0
MAX_CRASHES = 3

Curve = Sequence[tuple[int, float]]  # (epochs done, objective)


@dataclass(frozen=True)
class Scope:
    """The jobs that a worker is willing to run."""

    study: str | None = None
    avoided: Collection[uuid.UUID] = ()

    def conditions(self) -> list[ColumnElement[bool]]:
        conditions: list[ColumnElement[bool]] = [jobs.c.study_id.not_in(list(self.avoided))]
        if self.study is not None:
            named = select(studies.c.id).where(studies.c.name == self.study)
            conditions.append(jobs.c.study_id.in_(named))
        return conditions


@dataclass(frozen=True)
class Claim:
    db: Database
    lease_seconds: float
    job_id: int
    attempt: int
    crashes: int
    study_id: uuid.UUID
    study_name: str
    role: str
    number: int
    spec: Json

    def renew(self, progress: float, curve: Curve) -> bool:
        """Like every write here, return False if the job now belongs to someone else."""
        expiry = self.db.backend.now + self.lease_seconds
        return self._write(lease_expires_at=expiry, progress=progress, curve=curve)

    def complete(self, value: float, result: Json, predictions: list[int], curve: Curve) -> bool:
        return self._finish(
            COMPLETE, value=value, result=result, predictions=predictions, curve=curve, error=None
        )

    def fail(self, error: str, curve: Curve) -> bool:
        return self._finish(FAIL, error=error, curve=curve)

    def crashed(self, error: str) -> bool:
        """The fault may lie with the machine and not the job, so the job gets more chances."""
        crashes = self.crashes + 1
        if crashes >= MAX_CRASHES:
            return self._finish(FAIL, error=f"Crashed {crashes} times: {error}", crashes=crashes)
        return self._requeue(error=error, crashes=crashes)

    def release(self) -> bool:
        """Hand the job back, through no fault of its own."""
        return self._requeue()

    def _requeue(self, **values: Any) -> bool:
        return self._write(state=WAITING, worker=None, progress=0, published=False, **values)

    def _finish(self, state: str, **values: Any) -> bool:
        now = self.db.backend.now
        return self._write(state=state, finished_at=now, progress=1, published=False, **values)

    def _write(self, **values: Any) -> bool:
        owned = update(jobs).where(
            jobs.c.id == self.job_id, jobs.c.attempt == self.attempt, jobs.c.state == RUNNING
        )
        with self.db.transaction() as connection:
            return connection.execute(owned.values(**values)).rowcount == 1


def claim(
    db: Database, worker: str, scope: Scope, lease_seconds: float = LEASE_SECONDS
) -> Claim | None:
    """Take an abandoned job, else the oldest waiting one."""
    now = db.backend.now
    # After a database restart, healthy workers get one lease period to renew.
    abandoned = (
        (jobs.c.state == RUNNING)
        & (jobs.c.lease_expires_at < now)
        & (db.backend.up_since + lease_seconds < now)
    )
    for available in (abandoned, jobs.c.state == WAITING):
        first = select(jobs.c.id).where(available, *scope.conditions()).order_by(jobs.c.id).limit(1)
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
                *jobs.c["attempt", "crashes", "study_id", "role", "number", "spec"],
            )
        )
        with db.transaction() as connection:
            if job := connection.execute(take).first():
                named = select(studies.c.name).where(studies.c.id == job.study_id)
                name = connection.execute(named).scalar_one()
                return Claim(db, lease_seconds, study_name=name, **job._asdict())
    return None


def has_unfinished(db: Database, scope: Scope) -> bool:
    query = select(exists().where(jobs.c.state.in_(UNFINISHED), *scope.conditions()))
    with db.transaction() as connection:
        return bool(connection.scalar(query))
