"""Copy job rows into Optuna's tables, which the dashboard and Optuna's own tools read.

Nothing depends on the copy. A job is marked when it changes, and whoever publishes next copies it.
"""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import optuna
from optuna.exceptions import StorageInternalError
from sqlalchemy import Connection, Row, select, update

from storage.database import Database
from storage.errors import StorageError
from storage.optuna_tables import OptunaTables
from storage.reuse import REUSED_FROM
from storage.schema import TRIAL, UNFINISHED, WAITING, jobs, studies
from storage.studies import Json, StudyRow

# A job that took another's result has no attempt either, and is not untouched.
IS_UNTOUCHED = (jobs.c.attempt == 0) & (jobs.c.state == WAITING)


class Mirror:
    def __init__(self, db: Database) -> None:
        self.db = db
        with db.lock("schema") as connection, self.optuna_storage():  # which creates its tables
            self.tables = OptunaTables(connection)

    @contextmanager
    def optuna_storage(self) -> Iterator[optuna.storages.RDBStorage]:
        """It has connections of its own, so workers do not keep it open."""
        # Rendering percent-encodes the password, whose braces Optuna would expand.
        url = self.db.url.render_as_string(hide_password=False)
        with self.db.explaining_errors():
            try:
                try:
                    storage = optuna.storages.RDBStorage(url, dict(self.db.backend.engine_options))
                except RuntimeError as error:  # its tables are from another version of Optuna
                    raise StorageError(f"Cannot use the database {self.db}: {error}") from None
                try:
                    yield storage
                finally:
                    storage.engine.dispose()
            except StorageInternalError as error:  # its own text blames the data, even in an outage
                raise (error.__cause__ or error) from None

    def has_study(self, name: str) -> bool:
        with self.db.transaction() as connection:
            return self.tables.study_id(connection, name) is not None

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
            self._add_trials(study_id)
        for job in rows:
            if not job.is_untouched:
                self.publish(job.id)

    def publish(self, job_id: int) -> None:
        if study_id := self._copy(job_id):
            self._add_trials(study_id)
            self._copy(job_id)

    def write_note(self, study: StudyRow, markdown: str) -> None:
        from optuna_dashboard import save_note  # slow to import, and needed once a search

        # Under the lock, as a note is saved in pieces.
        with self.db.lock("studies") as connection:
            self._ensure_study(connection, study.id)
        with self.db.lock("studies") as connection, self.optuna_storage() as storage:
            if self.tables.study_id(connection, study.name):
                save_note(optuna.load_study(study_name=study.name, storage=storage), markdown)

    def _copy(self, job_id: int) -> uuid.UUID | None:
        """Return the job's study if Optuna lacks the trial."""
        columns = [c for c in jobs.c if c.name not in ("predictions", "spec", "searched")]
        query = select(*columns, studies.c.name).join(studies, studies.c.id == jobs.c.study_id)
        with self.db.lock(f"job {job_id}") as connection:  # so no older state overwrites a newer
            if not (job := connection.execute(query.where(jobs.c.id == job_id)).first()):
                return None  # deleted
            if job.role == TRIAL:
                if not (trial_id := self.tables.trial_id(connection, job.name, job.number)):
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
        """Optuna's id for it. None if it has been deleted."""
        ours = select(studies.c.name, studies.c.definition).filter_by(id=study_id)
        if not (study := connection.execute(ours).first()):
            return None
        return self.tables.study_id(connection, study.name) or self.tables.add_study(
            connection, study.name, study.definition, study.definition["objective"]
        )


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
