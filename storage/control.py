"""Cancel, resume, retry and delete a search. Each is all or nothing, and safe to repeat."""

import uuid
from collections.abc import Collection
from dataclasses import dataclass

from sqlalchemy import Connection, delete, func, insert, literal, select, update

from storage import optuna_tables
from storage.claims import REQUEUED
from storage.database import Database
from storage.mirror import Mirror
from storage.schema import (
    CANCELLED,
    FAIL,
    IS_SHARING,
    RUNNING,
    SUPPORT,
    TRIAL,
    WAITING,
    artifacts,
    attempts,
    checkpoints,
    jobs,
    manifests,
    needs,
    rows,
    studies,
)
from storage.sharing import pass_on_artifacts
from storage.studies import StudyRow


@dataclass(frozen=True)
class Retried:
    queued: int
    left: int  # failed jobs of stages that later ones were planned from


def cancel(db: Database, root: StudyRow) -> None:
    """Its jobs keep their places and checkpoints, and are handed to nobody."""
    with db.lock("studies") as connection:
        still_open = update(studies).filter_by(id=root.id, is_open=True)
        connection.execute(still_open.values(cancelled=True))
        running = update(jobs).filter_by(root_id=root.id, state=RUNNING)
        stopped = connection.scalars(running.values(REQUEUED).returning(jobs.c.id)).all()
        unended = update(attempts).where(attempts.c.job_id.in_(stopped)).filter_by(ending=None)
        connection.execute(unended.values(ending=CANCELLED))


def resume(db: Database, root: StudyRow) -> None:
    with db.transaction() as connection:
        connection.execute(update(studies).filter_by(id=root.id).values(cancelled=False))


def retry(db: Database, root: StudyRow, settled: Collection[uuid.UUID]) -> Retried:
    """Queue what failed, except in the `settled` studies.

    Optuna freezes a finished trial, so a failed one gets a successor. Other jobs keep their rows.
    """
    with db.lock("studies") as connection:
        of_search = select(*jobs.c["id", "study_id", "role", "number", "state", "retry_of"])
        stored = connection.execute(of_search.filter_by(root_id=root.id).order_by(jobs.c.id)).all()
        succeeded = {(job.study_id, job.retry_of) for job in stored}
        failed = [
            job
            for job in stored
            if job.state == FAIL
            and (job.role != TRIAL or (job.study_id, job.number) not in succeeded)
        ]
        links = connection.execute(
            select(needs).join(jobs, jobs.c.id == needs.c.job_id).filter_by(root_id=root.id)
        ).all()
        wanted = {job.id for job in stored if job.state == WAITING}
        for job in reversed(failed):  # a job comes after what it needs
            users = {link.job_id for link in links if link.needed_id == job.id}
            is_of_use = job.role != SUPPORT or not users or bool(users & wanted)
            wanted |= {job.id} if is_of_use and job.study_id not in settled else set()
        chosen = [job for job in failed if job.id in wanted]
        for job in chosen:
            if job.role == TRIAL:
                _add_successor(connection, job.id, job.study_id)
            else:
                _requeue(connection, job.id)
        if chosen:
            reopened = update(studies).filter_by(id=root.id)
            connection.execute(reopened.values(is_open=True, verdict=None))
    resume(db, root)
    return Retried(len(chosen), len(failed) - len(chosen))


def delete_search(mirror: Mirror, root: StudyRow) -> bool:
    """Refused, with False, while a worker holds one of its jobs."""
    db = mirror.db
    job_ids = select(jobs.c.id).filter_by(root_id=root.id)
    with db.lock("studies") as connection:
        held = job_ids.where(jobs.c.state == RUNNING, jobs.c.lease_expires_at > db.backend.now)
        if connection.scalar(held):
            return False
        connection.execute(job_ids.with_for_update())  # no worker takes one from here on
        _hand_over_needed(connection, root)
        connection.execute(delete(needs).where(needs.c.job_id.in_(job_ids), ~IS_SHARING))
        pass_on_artifacts(connection, job_ids)
        for table in (artifacts, checkpoints, attempts):
            connection.execute(delete(table).where(table.c.job_id.in_(job_ids)))
        for table in (rows, manifests, jobs):
            connection.execute(delete(table).filter_by(root_id=root.id))
        for copy in optuna_tables.namesakes(connection, studies.c.root_id == root.id):
            if copy.is_ours:
                optuna_tables.delete_study(connection, copy.id)
        connection.execute(delete(studies).filter_by(root_id=root.id))
    return True


def _add_successor(connection: Connection, job_id: int, study_id: uuid.UUID) -> None:
    kept = jobs.c["study_id", "root_id", "role", "spec", "key", "searched"]
    failed = connection.execute(select(*kept, jobs.c.number.label("retry_of")).filter_by(id=job_id))
    number = _next_number(connection, study_id, TRIAL)
    successor = insert(jobs).values(**failed.one()._asdict(), number=number).returning(jobs.c.id)
    successor_id = connection.execute(successor).scalar_one()
    links = select(literal(successor_id), needs.c.position, needs.c.needed_id)
    connection.execute(
        insert(needs).from_select(list(needs.c), links.where(needs.c.job_id == job_id))
    )


def _requeue(connection: Connection, job_id: int) -> None:
    """From its first epoch, and with all its chances."""
    afresh = {"crashes": 0, "saved_epoch": 0, "epoch": 0, "progress": 0, "curve": []}
    cleared = dict.fromkeys(["error", "finished_at"])
    connection.execute(update(jobs).filter_by(id=job_id).values(REQUEUED | afresh | cleared))
    connection.execute(update(attempts).filter_by(job_id=job_id).values(saved_epoch=None))


def _hand_over_needed(connection: Connection, root: StudyRow) -> None:
    """A finished job that another search builds on becomes that search's, with all it needed."""
    user = jobs.alias("user")
    borrowed = (
        select(needs.c.needed_id, user.c.root_id)
        .join(user, user.c.id == needs.c.job_id)
        .join(jobs, jobs.c.id == needs.c.needed_id)
        .where(jobs.c.root_id == root.id, user.c.root_id != root.id, ~IS_SHARING)
    )
    while heirs := dict(connection.execute(borrowed).all()):
        for job_id, heir in heirs.items():
            place = {"role": SUPPORT, "number": _next_number(connection, heir, SUPPORT)}
            moved = update(jobs).filter_by(id=job_id)
            # Its attempts would count in the heir's --time and ETA.
            connection.execute(moved.values(study_id=heir, root_id=heir, attempt=0, **place))
            connection.execute(delete(attempts).filter_by(job_id=job_id))


def _next_number(connection: Connection, study_id: uuid.UUID, role: str) -> int:
    count = select(func.count()).select_from(jobs).filter_by(study_id=study_id, role=role)
    return connection.execute(count).scalar_one()
