"""Optuna's tables, written directly.

Its storage class commits every value apart, on connections of its own. Here a trial with its
curve is a few statements of the caller's transaction. Tests read it all back through Optuna.
"""

import json
import uuid
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, cast

from optuna.distributions import json_to_distribution
from sqlalchemy import ColumnElement, Connection, delete, func, insert, select, update

from storage.claims import Curve
from storage.optuna_schema import METADATA
from storage.schema import studies
from storage.studies import Json, StudyRow

# Where the experimental Study.set_metric_names() stores the label of the dashboard's axes.
METRIC_NAMES = "study:metric_names"
NOTE_VERSION, NOTE_PIECE = "dashboard:note_ver", "dashboard:note_str:"  # optuna-dashboard's keys
COPY_OF = "fscil-search:study"  # the id of our study, in each copy that we make

OF_A_STUDY = ("study_directions", "study_user_attributes", "study_system_attributes")
OF_A_RESULT = ("trial_values", "trial_intermediate_values", "trial_user_attributes")
OF_A_TRIAL = (*OF_A_RESULT, "trial_params", "trial_system_attributes", "trial_heartbeats")


@dataclass(frozen=True)
class Namesake:
    """An Optuna study with the name of one of ours. Another program may have made it."""

    id: int
    name: str
    is_ours: bool


class OptunaTables:
    def __init__(self) -> None:
        self.tables = METADATA.tables
        self.studies, self.trials = self.tables["studies"], self.tables["trials"]
        self.user_attributes = self.tables["study_user_attributes"]
        self.system_attributes = self.tables["study_system_attributes"]

    def names_in_use(self, connection: Connection, names: Collection[str]) -> list[str]:
        name = self.studies.c.study_name
        return list(connection.scalars(select(name).where(name.in_(names)).order_by(name)))

    def namesakes(self, connection: Connection, *of_ours: ColumnElement[bool]) -> list[Namesake]:
        theirs, marks = self.studies, self.system_attributes
        query = (
            select(theirs.c.study_id, studies.c.name, studies.c.id, marks.c.value_json)
            .join_from(theirs, studies, studies.c.name == theirs.c.study_name)
            .outerjoin(marks, (marks.c.study_id == theirs.c.study_id) & (marks.c.key == COPY_OF))
            .where(*of_ours)
        )
        return [
            Namesake(
                copy_id,
                name,
                json.loads(mark) == str(own)
                if mark
                else self._is_unmarked_copy(connection, copy_id, own),
            )
            for copy_id, name, own, mark in connection.execute(query).all()
        ]

    def trial_id(self, connection: Connection, study_id: int, number: int) -> int | None:
        query = select(self.trials.c.trial_id).filter_by(study_id=study_id, number=number)
        return cast(int | None, connection.scalar(query))

    def count_trials(self, connection: Connection, study_id: int) -> int:
        query = select(func.count()).select_from(self.trials).filter_by(study_id=study_id)
        return connection.execute(query).scalar_one()

    def add_study(self, connection: Connection, ours: StudyRow) -> int:
        study = insert(self.studies).values(study_name=ours.name).returning(self.studies.c.study_id)
        study_id: int = connection.execute(study).scalar_one()
        rows = (
            [{"direction": "MAXIMIZE", "objective": 0}],
            _attributes(ours.definition),
            _attributes({METRIC_NAMES: [ours.definition["objective"]], COPY_OF: str(ours.id)}),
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

    def write_note(self, connection: Connection, study_id: int, markdown: str) -> None:
        table = self.system_attributes
        of_note = (table.c.key == NOTE_VERSION) | table.c.key.startswith(NOTE_PIECE)
        removed = delete(table).filter_by(study_id=study_id).where(of_note)
        rows = connection.execute(removed.returning(*table.c["key", "value_json"]))
        before: dict[str, str] = {row.key: row.value_json for row in rows}
        note = {NOTE_VERSION: int(before.get(NOTE_VERSION, 0)) + 1, f"{NOTE_PIECE}0": markdown}
        self._insert(connection, table.name, _attributes(note), study_id=study_id)

    def delete_study(self, connection: Connection, study_id: int) -> None:
        trial_ids = select(self.trials.c.trial_id).filter_by(study_id=study_id)
        for table in map(self.tables.__getitem__, OF_A_TRIAL):
            connection.execute(delete(table).where(table.c.trial_id.in_(trial_ids)))
        for table in map(self.tables.__getitem__, (*OF_A_STUDY, "trials", "studies")):
            connection.execute(delete(table).filter_by(study_id=study_id))

    def _is_unmarked_copy(self, connection: Connection, copy_id: int, own: uuid.UUID) -> bool:
        """Earlier releases left no mark, but they did copy the fingerprint of the images."""
        copied = select(self.user_attributes.c.value_json).filter_by(
            study_id=copy_id, key="experiment"
        )
        definition = connection.scalar(select(studies.c.definition).filter_by(id=own)) or {}
        match json.loads(connection.scalar(copied) or "null"), definition.get("experiment"):
            case {"fingerprint": theirs}, {"fingerprint": ours}:
                return bool(theirs == ours)
        return False

    def _insert(
        self, connection: Connection, table: str, rows: Sequence[Json], **all_: Any
    ) -> None:
        if rows:
            connection.execute(insert(self.tables[table]), [row | all_ for row in rows])


def _attributes(values: Json) -> list[Json]:
    return [{"key": k, "value_json": json.dumps(v)} for k, v in values.items() if v is not None]
