"""Optuna's tables, written directly.

Its storage class commits every value apart, on connections of its own. Here a trial with its
curve is a few statements of the caller's transaction. Tests read it all back through Optuna.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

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

TABLES = METADATA.tables
STUDIES, TRIALS = TABLES["studies"], TABLES["trials"]
SYSTEM_ATTRIBUTES = TABLES["study_system_attributes"]


@dataclass(frozen=True)
class Namesake:
    """An Optuna study with the name of one of ours. Another program may have made it."""

    id: int
    name: str
    is_ours: bool


def namesakes(connection: Connection, *of_ours: ColumnElement[bool]) -> list[Namesake]:
    marks = SYSTEM_ATTRIBUTES
    query = (
        select(STUDIES.c.study_id, studies.c.name, studies.c.id, marks.c.value_json)
        .join_from(STUDIES, studies, studies.c.name == STUDIES.c.study_name)
        .outerjoin(marks, (marks.c.study_id == STUDIES.c.study_id) & (marks.c.key == COPY_OF))
        .where(*of_ours)
    )
    return [
        Namesake(copy_id, name, is_ours=mark == json.dumps(str(our_id)))
        for copy_id, name, our_id, mark in connection.execute(query)
    ]


def count_trials(connection: Connection, study_id: int) -> int:
    query = select(func.count()).select_from(TRIALS).filter_by(study_id=study_id)
    return connection.execute(query).scalar_one()


def add_study(connection: Connection, ours: StudyRow) -> int:
    study = insert(STUDIES).values(study_name=ours.name).returning(STUDIES.c.study_id)
    study_id: int = connection.execute(study).scalar_one()
    system = {METRIC_NAMES: [ours.definition["objective"]], COPY_OF: str(ours.id)}
    direction = {"direction": "MAXIMIZE", "objective": 0}
    _insert(connection, "study_directions", [direction], study_id=study_id)
    _insert(connection, "study_user_attributes", _attributes(ours.definition), study_id=study_id)
    _insert(connection, "study_system_attributes", _attributes(system), study_id=study_id)
    return study_id


def add_trials(connection: Connection, study_id: int, searched: Mapping[int, Json]) -> None:
    """Add WAITING trials, from each number's parameters: name → {"value", "distribution"}."""
    numbers = [{"number": number} for number in searched]
    _insert(connection, "trials", numbers, study_id=study_id, state="WAITING")
    added = select(*TRIALS.c["trial_id", "number"]).filter_by(study_id=study_id)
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
    _insert(connection, "trial_params", params)


def write_trial(
    connection: Connection,
    study_id: int,
    number: int,
    *,
    state: str,
    times: tuple[float | None, float | None],
    value: float | None,
    curve: Curve,
    attributes: Json,
) -> bool:
    """Replace a trial's state and results. Return False if there is no such trial."""
    start, end = (t and datetime.fromtimestamp(t, UTC).replace(tzinfo=None) for t in times)
    trial = update(TRIALS).filter_by(study_id=study_id, number=number)
    trial = trial.values(state=state, datetime_start=start, datetime_complete=end)
    trial_id = connection.scalar(trial.returning(TRIALS.c.trial_id))
    if trial_id is None:
        return False
    final = {"objective": 0, "value": value, "value_type": "FINITE"}
    rows: dict[str, list[Json]] = {
        "trial_values": [] if value is None else [final],
        "trial_intermediate_values": [
            {"step": step, "intermediate_value": point, "intermediate_value_type": "FINITE"}
            for step, point in curve
        ],
        "trial_user_attributes": _attributes(attributes),
    }
    for table in rows:
        connection.execute(delete(TABLES[table]).filter_by(trial_id=trial_id))
        _insert(connection, table, rows[table], trial_id=trial_id)
    return True


def write_note(connection: Connection, study_id: int, markdown: str) -> None:
    table = SYSTEM_ATTRIBUTES
    of_note = (table.c.key == NOTE_VERSION) | table.c.key.startswith(NOTE_PIECE)
    removed = delete(table).filter_by(study_id=study_id).where(of_note)
    rows = connection.execute(removed.returning(*table.c["key", "value_json"]))
    before: dict[str, str] = {row.key: row.value_json for row in rows}
    note = {NOTE_VERSION: int(before.get(NOTE_VERSION, 0)) + 1, f"{NOTE_PIECE}0": markdown}
    _insert(connection, table.name, _attributes(note), study_id=study_id)


def delete_study(connection: Connection, study_id: int) -> None:
    trial_ids = select(TRIALS.c.trial_id).filter_by(study_id=study_id)
    for table in reversed(METADATA.sorted_tables):  # each before the tables that it refers to
        if "study_id" in table.c:
            connection.execute(delete(table).filter_by(study_id=study_id))
        elif "trial_id" in table.c:
            connection.execute(delete(table).where(table.c.trial_id.in_(trial_ids)))


def _insert(connection: Connection, table: str, rows: Sequence[Json], **common: Any) -> None:
    if rows:
        connection.execute(insert(TABLES[table]), [row | common for row in rows])


def _attributes(values: Json) -> list[Json]:
    return [{"key": k, "value_json": json.dumps(v)} for k, v in values.items() if v is not None]
