"""Copy job rows into Optuna's tables, which the dashboard and Optuna's own tools read.

Nothing depends on the copy. A job is marked when it changes, and whoever publishes next copies it.
A study of ours has no copy while another program's study has its name.
"""

import logging
import uuid
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any, cast

import optuna
from optuna.exceptions import StorageInternalError
from sqlalchemy import ColumnElement, Connection, Engine, Row, orm, select, update

from storage import optuna_schema, optuna_tables
from storage.database import Database
from storage.errors import Rejected, StorageError
from storage.reuse import REUSED_FROM
from storage.schema import TRIAL, UNFINISHED, WAITING, jobs, studies
from storage.studies import Json, StudyRow, read_studies

log = logging.getLogger(__name__)

# A job that took another's result has no attempt either, and is not untouched.
IS_UNTOUCHED = (jobs.c.attempt == 0) & (jobs.c.state == WAITING)


class _OpenStorage(optuna.storages.RDBStorage):
    """Optuna's storage on our connections. Its own constructor would write to `alembic_version`."""

    def __init__(self, engine: Engine) -> None:
        self.engine, self.scoped_session = engine, orm.scoped_session(orm.sessionmaker(engine))


class Mirror:
    def __init__(self, db: Database) -> None:
        self.db = db
        with db.transaction() as connection:
            has_tables = optuna_schema.check_tables(connection, str(db))
        if not has_tables:
            with db.lock("schema") as connection:
                db.backend.begin_migration(connection)
                optuna_schema.create_tables(connection)

    @contextmanager
    def optuna_storage(self) -> Iterator[optuna.storages.RDBStorage]:
        with self.db.explaining_errors():
            try:
                yield _OpenStorage(self.db.engine)
            except StorageInternalError as error:  # its own text blames the data, even in an outage
                raise (error.__cause__ or error) from None

    def names_in_use(self, names: Collection[str]) -> list[str]:
        name = optuna_tables.STUDIES.c.study_name
        return [row[0] for row in self.db.read(select(name).where(name.in_(names)).order_by(name))]

    def displaced(self) -> set[str]:
        """Name our studies whose names other programs' studies have in Optuna."""
        with self.db.transaction() as connection:
            return {copy.name for copy in optuna_tables.namesakes(connection) if not copy.is_ours}

    def searched(self) -> dict[uuid.UUID, list[Json]]:
        """Read each study's trials' parameters, far faster than Optuna loads the trials."""
        query = select(*jobs.c["study_id", "searched"]).filter_by(role=TRIAL).order_by(jobs.c.id)
        found: dict[uuid.UUID, list[Json]] = {}
        for study_id, params in self.db.read(query):
            found.setdefault(study_id, []).append({k: p["value"] for k, p in params.items()})
        return found

    def publish_pending(self) -> None:
        pending = select(jobs.c.id, jobs.c.study_id, IS_UNTOUCHED.label("is_untouched"))
        rows = self.db.read(pending.where(~jobs.c.published).order_by(jobs.c.id))
        for study_id in dict.fromkeys(job.study_id for job in rows if job.is_untouched):
            with self._or_leave_out((jobs.c.study_id == study_id) & IS_UNTOUCHED):
                self._add_trials(study_id)
        for job in rows:
            if not job.is_untouched:
                self.publish(job.id)

    def publish(self, job_id: int) -> None:
        with self._or_leave_out(jobs.c.id == job_id):
            lacking = self._copy(job_id)
            if lacking:
                self._add_trials(lacking)
                self._copy(job_id)

    def write_note(self, study: StudyRow, markdown: str) -> None:
        with self.db.lock("studies") as connection:
            copy_id = _find_or_add_copy(connection, study.id)
            if copy_id:
                optuna_tables.write_note(connection, copy_id, markdown)

    @contextmanager
    def _or_leave_out(self, which: ColumnElement[bool]) -> Iterator[None]:
        """Skip jobs that Optuna's tables cannot hold, or they would stop every worker."""
        try:
            yield
        except Exception as error:
            if isinstance(error, StorageError) and not isinstance(error, Rejected):
                raise
            log.warning("A trial is left out of the dashboard. %s", error)
            with self.db.transaction() as connection:
                connection.execute(update(jobs).where(which).values(published=True))

    def _copy(self, job_id: int) -> uuid.UUID | None:
        """Copy a job's state into its trial. If Optuna lacks the trial, return the job's study."""
        columns = [c for c in jobs.c if c.name not in ("predictions", "spec", "searched")]
        with self.db.lock(f"job {job_id}") as connection:  # so no older state overwrites a newer
            job = connection.execute(select(*columns).filter_by(id=job_id)).first()
            if job is None:  # deleted
                return None
            if job.role == TRIAL and not _write_trial(connection, job):
                return cast(uuid.UUID, job.study_id)
            unchanged = update(jobs).filter_by(id=job_id, state=job.state, attempt=job.attempt)
            connection.execute(unchanged.values(published=True))
            return None

    def _add_trials(self, study_id: uuid.UUID) -> None:
        """Add all the trials that Optuna lacks. Those that nobody has taken are then published."""
        trials = select(*jobs.c["number", "searched"]).filter_by(study_id=study_id, role=TRIAL)
        with self.db.lock("studies") as connection:
            has_trials = connection.execute(trials.limit(1)).first()
            copy_id = _find_or_add_copy(connection, study_id) if has_trials else None
            if copy_id:
                copied = optuna_tables.count_trials(connection, copy_id)
                rows = connection.execute(trials.where(jobs.c.number >= copied).order_by("number"))
                optuna_tables.add_trials(connection, copy_id, {row[0]: row[1] for row in rows})
            unpublished = update(jobs).filter_by(study_id=study_id, published=False)
            connection.execute(unpublished.where(IS_UNTOUCHED).values(published=True))


def _find_or_add_copy(connection: Connection, study_id: uuid.UUID) -> int | None:
    """Return Optuna's id for a study, or None if it has been deleted or its name is another's."""
    copies = optuna_tables.namesakes(connection, studies.c.id == study_id)
    if copies:
        return copies[0].id if copies[0].is_ours else None
    ours = read_studies(connection, studies.c.id == study_id)
    return optuna_tables.add_study(connection, ours[0]) if ours else None


def _write_trial(connection: Connection, job: Row[*tuple[Any, ...]]) -> bool:
    """Return False if the trial has yet to be added. Another program's study is left alone."""
    copies = optuna_tables.namesakes(connection, studies.c.id == job.study_id)
    if not copies:
        return False
    return not copies[0].is_ours or optuna_tables.write_trial(
        connection,
        copies[0].id,
        job.number,
        state=job.state,
        times=(None if job.state == WAITING else job.started_at, job.finished_at),
        value=job.value,
        curve=job.curve,
        attributes=_attributes(job),
    )


def _attributes(job: Row[*tuple[Any, ...]]) -> Json:
    """Return what the dashboard shows beside a job's value."""
    shown = {"retry_of": job.retry_of}
    if job.state in UNFINISHED:
        return shown
    if not job.result:
        return shown | {"error": job.error, "worker": job.worker}
    metrics = job.result["metrics"].items()
    scores = {name: round(value, 2) for name, value in metrics if value is not None}
    origin = {"worker": job.worker, REUSED_FROM: job.result.get(REUSED_FROM)}
    return shown | scores | {"recipe": job.result["method"]} | origin
