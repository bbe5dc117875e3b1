"""Copy job rows into Optuna's tables, which the dashboard and Optuna's own tools read.

Nothing depends on the copy. A job is marked when it changes, and whoever publishes next copies it.
A study of ours has no copy while another program's study has its name.
"""

import logging
import uuid
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import optuna
from optuna.exceptions import StorageInternalError
from sqlalchemy import ColumnElement, Connection, Engine, Row, orm, select, update

from storage import optuna_schema
from storage.database import Database
from storage.errors import Rejected, StorageError
from storage.optuna_tables import Namesake, OptunaTables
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
        self.db, self.tables = db, OptunaTables()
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
        with self.db.transaction() as connection:
            return self.tables.names_in_use(connection, names)

    def displaced(self) -> set[str]:
        """Name our studies whose names other programs' studies have in Optuna."""
        with self.db.transaction() as connection:
            return {own.name for own in self.tables.namesakes(connection) if not own.is_ours}

    def searched(self) -> dict[uuid.UUID, list[Json]]:
        """Read each study's trials' parameters, far faster than Optuna loads the trials."""
        query = select(*jobs.c["study_id", "searched"]).filter_by(role=TRIAL).order_by(jobs.c.id)
        found: dict[uuid.UUID, list[Json]] = {}
        for study_id, params in self.db.read(query):
            found.setdefault(study_id, []).append({k: p["value"] for k, p in params.items()})
        return found

    def publish_pending(self) -> None:
        pending = select(jobs.c.id, jobs.c.study_id, IS_UNTOUCHED.label("is_untouched"))
        pending = pending.where(~jobs.c.published)
        with self.db.transaction() as connection:
            rows = connection.execute(pending.order_by(jobs.c.id)).all()
        for study_id in dict.fromkeys(job.study_id for job in rows if job.is_untouched):
            with self._or_leave_out((jobs.c.study_id == study_id) & IS_UNTOUCHED):
                self._add_trials(study_id)
        for job in rows:
            if not job.is_untouched:
                self.publish(job.id)

    def publish(self, job_id: int) -> None:
        with self._or_leave_out(jobs.c.id == job_id):
            if study_id := self._copy(job_id):
                self._add_trials(study_id)
                self._copy(job_id)

    def write_note(self, study: StudyRow, markdown: str) -> None:
        with self.db.lock("studies") as connection:
            if copy_id := self._ensure_study(connection, study.id):
                self.tables.write_note(connection, copy_id, markdown)

    @contextmanager
    def _or_leave_out(self, which: ColumnElement[bool]) -> Iterator[None]:
        """A job that Optuna's tables cannot hold must not stop each worker that comes by."""
        try:
            yield
        except Exception as error:
            if isinstance(error, StorageError) and not isinstance(error, Rejected):
                raise
            log.warning("A trial is left out of the dashboard. %s", error)
            with self.db.transaction() as connection:
                connection.execute(update(jobs).where(which).values(published=True))

    def _copy(self, job_id: int) -> uuid.UUID | None:
        """Return the job's study if Optuna lacks the trial."""
        columns = [c for c in jobs.c if c.name not in ("predictions", "spec", "searched")]
        with self.db.lock(f"job {job_id}") as connection:  # so no older state overwrites a newer
            if not (job := connection.execute(select(*columns).filter_by(id=job_id)).first()):
                return None  # deleted
            copy = self._namesake(connection, job.study_id) if job.role == TRIAL else None
            if job.role == TRIAL and (copy is None or copy.is_ours):
                if not (trial_id := copy and self.tables.trial_id(connection, copy.id, job.number)):
                    study_id: uuid.UUID = job.study_id
                    return study_id
                self.tables.write_trial(
                    connection,
                    trial_id,
                    state=job.state,
                    times=(None if job.state == WAITING else job.started_at, job.finished_at),
                    value=job.value,
                    curve=job.curve,
                    attributes=_attributes(job),
                )
            unchanged = update(jobs).filter_by(id=job_id, state=job.state, attempt=job.attempt)
            connection.execute(unchanged.values(published=True))
            return None

    def _add_trials(self, study_id: uuid.UUID) -> None:
        """All that Optuna lacks, at once. Those that nobody has taken yet are thereby published."""
        trials = select(*jobs.c["number", "searched"]).filter_by(study_id=study_id, role=TRIAL)
        with self.db.lock("studies") as connection:
            has_trials = connection.execute(trials.limit(1)).first()
            if has_trials and (theirs := self._ensure_study(connection, study_id)):
                missing = trials.where(
                    jobs.c.number >= self.tables.count_trials(connection, theirs)
                )
                rows = connection.execute(missing.order_by(jobs.c.number))
                self.tables.add_trials(connection, theirs, {row[0]: row[1] for row in rows})
            untouched = (
                update(jobs).filter_by(study_id=study_id, published=False).where(IS_UNTOUCHED)
            )
            connection.execute(untouched.values(published=True))

    def _ensure_study(self, connection: Connection, study_id: uuid.UUID) -> int | None:
        """Optuna's id for its copy. None if it has been deleted, or its name is another's."""
        if copy := self._namesake(connection, study_id):
            return copy.id if copy.is_ours else None
        ours = read_studies(connection, studies.c.id == study_id)
        return self.tables.add_study(connection, ours[0]) if ours else None

    def _namesake(self, connection: Connection, study_id: uuid.UUID) -> Namesake | None:
        return next(iter(self.tables.namesakes(connection, studies.c.id == study_id)), None)


def _attributes(job: Row[*tuple[Any, ...]]) -> Json:
    """What the dashboard shows beside a job's value."""
    shown = {"retry_of": job.retry_of}
    if job.state in UNFINISHED:
        return shown
    if not job.result:
        return shown | {"error": job.error, "worker": job.worker}
    metrics = job.result["metrics"].items()
    scores = {name: round(value, 2) for name, value in metrics if value is not None}
    origin = {"worker": job.worker, REUSED_FROM: job.result.get(REUSED_FROM)}
    return shown | scores | {"recipe": job.result["method"]} | origin
