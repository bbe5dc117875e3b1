"""Copy job rows into Optuna's tables, which the dashboard and Optuna's own tools read.

Optuna's trials have no owner and its writes span many transactions. So nothing depends on them:
a copy can stop anywhere, and whoever publishes next completes it.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import optuna
from optuna.distributions import json_to_distribution
from optuna.exceptions import StorageInternalError
from optuna.study import StudyDirection
from optuna.trial import TrialState
from sqlalchemy import Row, select, update

from storage.database import Database
from storage.errors import StorageError
from storage.schema import COMPLETE, TRIAL, jobs, studies
from storage.studies import Json, StudyRow

Joined = Row[*tuple[Any, ...]]  # a job with its study's name and definition

# Where the experimental Study.set_metric_names() stores the label of the dashboard's axes.
METRIC_NAMES = "study:metric_names"


class Mirror:
    def __init__(self, db: Database) -> None:
        self.db = db
        with db.lock("schema"), self._explaining_errors():
            try:
                # Rendering percent-encodes the password, whose braces Optuna would expand.
                self.optuna = optuna.storages.RDBStorage(
                    db.url.render_as_string(hide_password=False), dict(db.backend.engine_options)
                )
            except RuntimeError as error:  # its tables are from another version of Optuna
                raise StorageError(f"Cannot use the database {db}: {error}") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.optuna.engine.dispose()

    def has_study(self, name: str) -> bool:
        with self._explaining_errors():
            return self._study_id(name) is not None

    def publish_pending(self) -> None:
        with self.db.transaction() as connection:
            pending = select(jobs.c.id).where(~jobs.c.published).order_by(jobs.c.id)
            job_ids = connection.scalars(pending).all()
        for job_id in job_ids:
            self.publish(job_id)

    def publish(self, job_id: int) -> None:
        with self._explaining_errors():
            job = self._read(job_id)
            trial_id = self._ensure_trial(job) if job.role == TRIAL else None
            with self.db.lock(f"job {job_id}"):
                job = self._read(job_id)  # again, so that an older state never overwrites a newer
                if trial_id is not None:
                    self._copy(job, trial_id)
                unchanged = update(jobs).where(
                    jobs.c.id == job_id, jobs.c.state == job.state, jobs.c.attempt == job.attempt
                )
                with self.db.transaction() as connection:
                    connection.execute(unchanged.values(published=True))

    def write_note(self, study: StudyRow, markdown: str) -> None:
        from optuna_dashboard import save_note  # slow to import, and needed once a search

        with self._explaining_errors():
            self._ensure_study(study.name, study.definition)
            with self.db.lock("studies"):  # a note is saved in pieces
                save_note(optuna.load_study(study_name=study.name, storage=self.optuna), markdown)

    def _copy(self, job: Joined, trial_id: int) -> None:
        trial, state = self.optuna.get_trial(trial_id), TrialState[job.state]
        if trial.state.is_finished():
            return
        if trial.state == TrialState.WAITING and state != TrialState.WAITING:
            self.optuna.set_trial_state_values(trial_id, TrialState.RUNNING)  # sets its start time
        for epoch, value in job.curve:
            if trial.intermediate_values.get(epoch) != value:
                self.optuna.set_trial_intermediate_value(trial_id, epoch, value)
        if state.is_finished():
            for key, value in _scores(job).items():
                self.optuna.set_trial_user_attr(trial_id, key, value)
        # Last, because Optuna freezes a finished trial.
        if state not in (TrialState.RUNNING, trial.state):
            values = None if job.value is None else [job.value]
            self.optuna.set_trial_state_values(trial_id, state, values)

    def _ensure_study(self, name: str, definition: Json) -> int:
        study_id = self._study_id(name)
        if study_id and METRIC_NAMES in self.optuna.get_study_system_attrs(study_id):
            return study_id
        with self.db.lock("studies"):
            study_id = self._study_id(name) or self.optuna.create_new_study(
                [StudyDirection.MAXIMIZE], name
            )
            for key, value in definition.items():
                if value is not None:
                    self.optuna.set_study_user_attr(study_id, key, value)
            # Last, so that it also marks the study as whole.
            self.optuna.set_study_system_attr(study_id, METRIC_NAMES, [definition["objective"]])
            return study_id

    def _ensure_trial(self, job: Joined) -> int:
        """Optuna numbers trials as they are added, so any missing earlier ones are added first."""
        study_id = self._ensure_study(job.name, job.definition)
        first_missing = job.number + 1
        while first_missing and self._trial_id(study_id, first_missing - 1) is None:
            first_missing -= 1
        for number in range(first_missing, job.number + 1):
            with self.db.lock("studies"):
                if self._trial_id(study_id, number) is None:
                    self._add_trial(job, study_id, number)
        return self.optuna.get_trial_id_from_study_id_trial_number(study_id, job.number)

    def _add_trial(self, sibling: Joined, study_id: int, number: int) -> None:
        query = select(jobs.c.searched).where(
            jobs.c.study_id == sibling.study_id, jobs.c.role == TRIAL, jobs.c.number == number
        )
        with self.db.transaction() as connection:
            searched = connection.execute(query).scalar_one().items()
        trial = optuna.trial.create_trial(
            state=TrialState.WAITING,
            params={name: entry["value"] for name, entry in searched},
            distributions={
                name: json_to_distribution(entry["distribution"]) for name, entry in searched
            },
        )
        self.optuna.create_new_trial(study_id, trial)

    def _study_id(self, name: str) -> int | None:
        try:
            return self.optuna.get_study_id_from_name(name)
        except KeyError:
            return None

    def _trial_id(self, study_id: int, number: int) -> int | None:
        try:
            return self.optuna.get_trial_id_from_study_id_trial_number(study_id, number)
        except KeyError:
            return None

    def _read(self, job_id: int) -> Joined:
        columns = [column for column in jobs.c if column is not jobs.c.predictions]
        query = select(*columns, studies.c.name, studies.c.definition).join(
            studies, studies.c.id == jobs.c.study_id
        )
        with self.db.transaction() as connection:
            return connection.execute(query.where(jobs.c.id == job_id)).one()

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        with self.db.explaining_errors():
            try:
                yield
            except StorageInternalError as error:  # its own text blames the data, even in an outage
                raise (error.__cause__ or error) from None


def _scores(job: Joined) -> Json:
    """What the dashboard shows beside a finished job's value."""
    if job.state != COMPLETE:
        return {"error": job.error, "worker": job.worker}
    metrics = job.result["metrics"].items()
    scores = {name: round(value, 2) for name, value in metrics if value is not None}
    return scores | {"recipe": job.result["method"], "worker": job.worker}
