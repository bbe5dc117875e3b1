"""Optuna's tables, written directly.

Its storage class commits every value apart, on connections of its own. Here a trial with its
curve is a few statements of the caller's transaction. Tests read it all back through Optuna.
"""

import json
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, cast

from optuna.distributions import json_to_distribution
from sqlalchemy import Connection, MetaData, delete, func, insert, select, update

from storage.claims import Curve
from storage.studies import Json

# Where the experimental Study.set_metric_names() stores the label of the dashboard's axes.
METRIC_NAMES = "study:metric_names"

OF_A_STUDY = ("study_directions", "study_user_attributes", "study_system_attributes")
OF_A_RESULT = ("trial_values", "trial_intermediate_values", "trial_user_attributes")
OF_A_TRIAL = (*OF_A_RESULT, "trial_params", "trial_system_attributes", "trial_heartbeats")


class OptunaTables:
    def __init__(self, connection: Connection) -> None:
        metadata = MetaData()
        metadata.reflect(connection, only=["studies", "trials", *OF_A_STUDY, *OF_A_TRIAL])
        self.tables = metadata.tables
        self.studies, self.trials = self.tables["studies"], self.tables["trials"]

    def study_id(self, connection: Connection, name: str) -> int | None:
        query = select(self.studies.c.study_id).filter_by(study_name=name)
        return cast(int | None, connection.scalar(query))

    def trial_id(self, connection: Connection, study: str, number: int) -> int | None:
        query = select(self.trials.c.trial_id).filter_by(number=number).join(self.studies)
        return cast(int | None, connection.scalar(query.filter_by(study_name=study)))

    def count_trials(self, connection: Connection, study_id: int) -> int:
        query = select(func.count()).select_from(self.trials).filter_by(study_id=study_id)
        return connection.execute(query).scalar_one()

    def add_study(self, connection: Connection, name: str, attributes: Json, metric: str) -> int:
        study = insert(self.studies).values(study_name=name).returning(self.studies.c.study_id)
        study_id: int = connection.execute(study).scalar_one()
        rows = (
            [{"direction": "MAXIMIZE", "objective": 0}],
            _attributes(attributes),
            _attributes({METRIC_NAMES: [metric]}),
        )
        for table, own in zip(OF_A_STUDY, rows, strict=True):
            self._insert(connection, table, own, study_id=study_id)
        return study_id

    def add_trials(
        self, connection: Connection, study_id: int, searched: Mapping[int, Json]
    ) -> None:
        """WAITING ones, from each number's parameters: name → {"value", "distribution"}."""
        numbers = [{"number": number} for number in searched]
        self._insert(connection, "trials", numbers, study_id=study_id, state="WAITING")
        added = select(*self.trials.c["trial_id", "number"]).filter_by(study_id=study_id)
        params = [
            {
                "trial_id": trial_id,
                "param_name": name,
                "param_value": json_to_distribution(p["distribution"]).to_internal_repr(p["value"]),
                "distribution_json": p["distribution"],
            }
            for trial_id, number in connection.execute(added)
            for name, p in searched.get(number, {}).items()
        ]
        self._insert(connection, "trial_params", params)

    def write_trial(
        self,
        connection: Connection,
        trial_id: int,
        *,
        state: str,
        times: tuple[float | None, float | None],
        value: float | None,
        curve: Curve,
        attributes: Json,
    ) -> None:
        start, end = (t and datetime.fromtimestamp(t, UTC).replace(tzinfo=None) for t in times)
        trial = update(self.trials).filter_by(trial_id=trial_id)
        trial = trial.values(state=state, datetime_start=start, datetime_complete=end)
        if not connection.execute(trial).rowcount:
            return  # its study was deleted meanwhile
        rows: tuple[list[Json], ...] = (
            [{"objective": 0, "value": value, "value_type": "FINITE"}] * (value is not None),
            [
                {"step": step, "intermediate_value": point, "intermediate_value_type": "FINITE"}
                for step, point in curve
            ],
            _attributes(attributes),
        )
        for table, own in zip(OF_A_RESULT, rows, strict=True):
            connection.execute(delete(self.tables[table]).filter_by(trial_id=trial_id))
            self._insert(connection, table, own, trial_id=trial_id)

    def delete_study(self, connection: Connection, name: str) -> None:
        if (study_id := self.study_id(connection, name)) is None:
            return
        trial_ids = select(self.trials.c.trial_id).filter_by(study_id=study_id)
        for table in map(self.tables.__getitem__, OF_A_TRIAL):
            connection.execute(delete(table).where(table.c.trial_id.in_(trial_ids)))
        for table in map(self.tables.__getitem__, (*OF_A_STUDY, "trials", "studies")):
            connection.execute(delete(table).filter_by(study_id=study_id))

    def _insert(
        self, connection: Connection, table: str, rows: Sequence[Json], **all_: Any
    ) -> None:
        if rows:
            connection.execute(insert(self.tables[table]), [row | all_ for row in rows])


def _attributes(values: Json) -> list[Json]:
    return [{"key": k, "value_json": json.dumps(v)} for k, v in values.items() if v is not None]
