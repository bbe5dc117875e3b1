"""Mark the copies in Optuna's tables that releases before the mark made."""

import json

from sqlalchemy import JSON, Connection, Uuid, column, inspect, select, table, text

OUR_STUDIES = table(
    "search_studies", column("id", Uuid), column("name"), column("definition", JSON)
)
MARK = "fscil-search:study"
UNMARKED = """
    SELECT study_name, study_id, value_json FROM studies JOIN study_user_attributes USING (study_id)
    WHERE key = 'experiment'
    AND study_id NOT IN (SELECT study_id FROM study_system_attributes WHERE key = :key)
"""
ADD_MARK = "INSERT INTO study_system_attributes (study_id, key, value_json) VALUES (:id, :key, :of)"


def mark_optuna_copies(connection: Connection) -> None:
    """Take an Optuna study for our copy if it has our study's name and its images' fingerprint."""
    if not inspect(connection).has_table("study_user_attributes"):
        return
    ours = {study.name: study for study in connection.execute(select(OUR_STUDIES))}
    for name, copy_id, experiment in connection.execute(text(UNMARKED), {"key": MARK}).all():
        if name not in ours:
            continue
        match json.loads(experiment), ours[name].definition.get("experiment"):
            case {"fingerprint": copied}, {"fingerprint": original} if copied == original:
                mark = {"id": copy_id, "key": MARK, "of": json.dumps(str(ours[name].id))}
                connection.execute(text(ADD_MARK), mark)
