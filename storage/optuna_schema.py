"""Check and create Optuna's tables, in a database that other programs may use too.

Optuna judges its tables by `alembic_version`, which any other user of Alembic takes for its own.
So here they are judged by their columns, and that table is never changed once it exists.
"""

from pathlib import Path

import optuna
from optuna.storages._rdb import models
from sqlalchemy import Connection, func, insert, inspect, select

from storage.errors import StorageError

METADATA = models.BaseModel.metadata
_VERSION_INFO = METADATA.tables["version_info"]


def check_tables(connection: Connection, database: str) -> bool:
    """Return whether they all exist. Refuse a database where others have taken their names."""
    found = inspect(connection).get_multi_columns(filter_names=list(METADATA.tables))
    columns = {name: {column["name"] for column in listed} for (_, name), listed in found.items()}
    unfit = sorted(name for name in columns if columns[name] != set(METADATA.tables[name].c.keys()))
    if not unfit:
        return len(columns) == len(METADATA.tables)
    if _VERSION_INFO.name in columns.keys() - unfit:
        made_by = connection.scalar(select(_VERSION_INFO.c.library_version))
        if made_by not in (None, optuna.__version__):
            raise StorageError(
                f"The database {database} holds tables of Optuna {made_by}, which Optuna "
                f"{optuna.__version__} cannot use. If they are older, run `optuna storage upgrade "
                "--storage URL`, and if newer, upgrade Optuna. Or give another --storage."
            )
    raise StorageError(
        f"Another program has a table {unfit[0]!r} in the database {database}, and Optuna needs "
        "that name. Give --storage a file or a database of its own."
    )


def create_tables(connection: Connection) -> None:
    """Add the missing ones, as Optuna would, but within the caller's transaction."""
    from alembic.migration import MigrationContext  # slow to import and rarely needed
    from alembic.script import ScriptDirectory

    METADATA.create_all(connection)
    if not connection.scalar(select(func.count()).select_from(_VERSION_INFO)):
        version = {"schema_version": models.SCHEMA_VERSION, "library_version": optuna.__version__}
        connection.execute(insert(_VERSION_INFO).values(version_info_id=1, **version))
    if not inspect(connection).has_table("alembic_version"):
        scripts = ScriptDirectory(Path(models.__file__).with_name("alembic"))
        MigrationContext.configure(connection).stamp(scripts, "head")
