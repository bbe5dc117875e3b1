"""A worker's hold on one job. Only the owner's writes count.

Taking a job raises its attempt number, and every later write requires that number. So a worker
that was presumed dead and replaced changes nothing, and every write is safe to repeat.
"""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Connection, Double, cast, exists, func, select, true, update

from storage import schema
from storage.blobs import PIECE_SECONDS, read_blob, write_blob
from storage.database import Database, Read
from storage.schema import (
    COMPLETE,
    FAIL,
    MODEL_DROPPED,
    RUNNING,
    UNFINISHED,
    WAITING,
    artifacts,
    attempts,
    checkpoints,
    jobs,
    needs,
    studies,
)
from storage.sharing import holder_of
from storage.studies import Json

# A job that gets further between crashes has more chances than one that crashes on the spot.
MAX_CRASHES_IN_PLACE, MAX_CRASHES = 3, 10
PIECES_PER_LEASE = 10

Curve = Sequence[tuple[int, float]]  # (epochs done, objective)

IS_CANCELLED = jobs.c.root_id.in_(select(studies.c.id).where(studies.c.cancelled))
# A job that goes back to the queue stands where its checkpoint does.
REQUEUED: dict[str, Any] = {
    "state": WAITING,
    "worker": None,
    "published": False,
    "epoch": jobs.c.saved_epoch,
    "progress": func.coalesce(cast(jobs.c.saved_epoch, Double) / func.nullif(jobs.c.epochs, 0), 0),
}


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
    saved_epoch: int
    epochs: int | None
    curve: Curve  # as earlier attempts left it

    def renew(self, epoch: int, epochs: int | None, curve: Curve) -> bool:
        """Extend the lease. Every write returns False if the job is no longer this attempt's."""
        position = {"epoch": epoch, "epochs": epochs, "progress": epoch / (epochs or 1)}
        renewed = {"lease_expires_at": self.db.backend.now + self.lease_seconds, "curve": curve}
        with self.db.transaction() as connection:
            going_on = (jobs.c.state == RUNNING) & ~IS_CANCELLED
            is_ours = self._write_job(connection, going_on, **renewed, **position)
            return is_ours and self._write_attempt(connection)

    def save(self, checkpoint: bytes, epoch: int, epochs: int, curve: Curve) -> bool:
        """Replace the checkpoint, all or nothing. It is still welcome just after a cancel."""
        position = {"saved_epoch": epoch, "epochs": epochs, "curve": curve}
        with self.db.transaction() as connection:
            if not self._write_job(connection, jobs.c.state.in_(UNFINISHED), **position):
                return False
            write_blob(connection, checkpoints, self.job_id, checkpoint)
            # The upload may have outlasted the lease.
            expiry = self.db.backend.now + self.lease_seconds
            self._write_job(connection, jobs.c.state == RUNNING, lease_expires_at=expiry)
            self._write_job(connection, jobs.c.state == WAITING, **REQUEUED)
            return True

    def checkpoint(self, read: Read | None = None) -> bytes | None:
        """Download the checkpoint. `read` fetches each piece, and may renew the lease first."""
        return read_blob(read or self.db.read, checkpoints, self.job_id, self._piece_seconds)

    def needed_artifact(self, position: int, read: Read | None = None) -> bytes | None:
        """Download what the job's need at this position built. Return None if that failed."""
        needed = select(needs.c.needed_id).filter_by(job_id=self.job_id, position=position)
        holder = holder_of(needed.scalar_subquery())
        return read_blob(read or self.db.read, artifacts, holder, self._piece_seconds)

    def complete(
        self,
        value: float | None,
        result: Json,
        curve: Curve,
        predictions: Json | None = None,
        artifact: bytes | None = None,
        without_model: bytes | None = None,
    ) -> bool:
        """Store the result. `without_model` replaces the artifact if no job needs this one."""
        outcome = {"value": value, "result": result, "predictions": predictions, "curve": curve}
        outcome |= self._finished(COMPLETE)
        is_needed = select(exists().where(needs.c.needed_id == self.job_id))
        with self.db.transaction() as connection:
            if not self._close(connection, schema.DONE, None, **outcome):
                return False
            # Only now, with the row locked: a planner that adds a need locks it too.
            if without_model and not connection.scalar(is_needed):
                artifact = without_model
                self._write_job(connection, true(), result=result | {MODEL_DROPPED: True})
            write_blob(connection, artifacts, self.job_id, artifact or b"")
            return self._write_attempt(connection)

    def fail(self, error: str, curve: Curve) -> bool:
        return self._end(schema.FAILED, error, **self._finished(FAIL), curve=curve)

    def crashed(self, error: str) -> bool:
        """Queue the job again, as the fault may be the machine's, or fail it after too many."""
        crashes = self.crashes + 1
        in_place = min(crashes, self.count_in_place(schema.CRASHED) + 1)
        if crashes < MAX_CRASHES and in_place < MAX_CRASHES_IN_PLACE:
            return self._end(schema.CRASHED, error, crashes=crashes, **REQUEUED)
        final: dict[str, Any] = {"crashes": crashes, "error": f"Crashed {crashes} times: {error}"}
        return self._end(schema.CRASHED, error, **self._finished(FAIL), **final)

    def release(self) -> bool:
        """Hand the job back, through no fault of its own."""
        return self._end(schema.HANDED_BACK, None, **REQUEUED)

    def decline(self, reason: str) -> bool:
        return self._end(schema.DECLINED, reason, **REQUEUED)

    def count_in_place(self, ending: str) -> int:
        """Count the attempts that had this ending at the job's present checkpoint."""
        query = select(func.count()).where(
            jobs.c.id == self.job_id,
            attempts.c.job_id == jobs.c.id,
            attempts.c.saved_epoch == jobs.c.saved_epoch,
            attempts.c.ending == ending,
        )
        return int(self.db.read(query)[0][0])

    @property
    def _piece_seconds(self) -> float:
        return min(PIECE_SECONDS, self.lease_seconds / PIECES_PER_LEASE)

    def _finished(self, state: str) -> dict[str, Any]:
        now = self.db.backend.now
        return {"state": state, "finished_at": now, "progress": 1, "published": False}

    def _end(self, ending: str, reason: str | None, **values: Any) -> bool:
        with self.db.transaction() as connection:
            return self._close(connection, ending, reason, **values)

    def _close(
        self, connection: Connection, ending: str, reason: str | None, **values: Any
    ) -> bool:
        if not self._write_job(connection, jobs.c.state == RUNNING, **{"error": reason} | values):
            return False
        if values["state"] not in UNFINISHED:
            write_blob(connection, checkpoints, self.job_id, b"")
        saved_epoch = select(jobs.c.saved_epoch).filter_by(id=self.job_id).scalar_subquery()
        return self._write_attempt(
            connection, ending=ending, reason=reason, saved_epoch=saved_epoch
        )

    def _write_job(
        self, connection: Connection, condition: ColumnElement[bool], **values: Any
    ) -> bool:
        owned = update(jobs).filter_by(id=self.job_id, attempt=self.attempt).where(condition)
        return bool(connection.execute(owned.values(**values)).rowcount)

    def _write_attempt(self, connection: Connection, **values: Any) -> bool:
        row = update(attempts).filter_by(job_id=self.job_id, attempt=self.attempt)
        return bool(connection.execute(row.values(seen_at=self.db.backend.now, **values)).rowcount)
