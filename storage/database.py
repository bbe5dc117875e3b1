"""A connection to one database, with its schema version checked."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, Self

from sqlalchemy import Connection, Executable, Row, event, inspect, select, text
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.exc import DBAPIError

from storage.errors import StorageError
from storage.explanations import explain_driver_error, explain_value_error
from storage.postgres import Postgres
from storage.schema import RUNNING, VERSION, VERSION_TABLE, jobs, studies
from storage.sqlite import ReadOnlySqlite, open_sqlite
from storage.url import DEFAULT_URL, describe, parse_url

Rows = Sequence[Row[*tuple[Any, ...]]]
Read = Callable[[Executable], Rows]


class Database:
    def __init__(self, url: str | None = None) -> None:
        self.url = parse_url(url or os.environ.get("SEARCH_STORAGE") or DEFAULT_URL)
        is_sqlite = self.url.get_backend_name() == "sqlite"
        self.backend = open_sqlite(self.url) if is_sqlite else Postgres(self.url)
        self.engine = self.backend.engine
        event.listen(self.engine, "handle_error", partial(_reject_value, str(self)))

    def __str__(self) -> str:
        return describe(self.url)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.engine.dispose()

    @property
    def is_read_only(self) -> bool:
        return isinstance(self.backend, ReadOnlySqlite)

    def has_tables(self) -> bool:
        """For readers: looking at an empty database must not create anything in it."""
        if (version := self._version()) is None:
            return False
        if not isinstance(self.backend, ReadOnlySqlite):
            self.set_up()
        elif version != VERSION:
            with Database(f"sqlite:///{self.backend.use_copy()}") as copy:
                copy._migrate(is_new=False)
        return True

    def set_up(self) -> None:
        """Create or upgrade our tables. Any number of processes may do so at once."""
        self._require_writable()
        if (version := self._version()) != VERSION:
            if version:
                self._require_no_older_workers()
            self._migrate(is_new=version is None)
        self.backend.adopt()

    def shrink(self) -> None:
        """Give the room of deleted rows back to the file system."""
        with self.transaction() as connection:
            self.backend.shrink(connection)

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        with self.explaining_errors(), self.engine.begin() as connection:
            yield connection

    def read(self, query: Executable) -> Rows:
        """Outside a transaction, which Postgres would end while many rows are being decoded."""
        with self.explaining_errors(), self.engine.connect() as connection:
            return connection.execution_options(isolation_level="AUTOCOMMIT").execute(query).all()

    @contextmanager
    def lock(self, name: str) -> Iterator[Connection]:
        """A transaction that excludes every other process and thread holding this name."""
        self._require_writable()
        with self.explaining_errors(), self.backend.lock(name) as connection:
            yield connection

    @contextmanager
    def explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except DBAPIError as error:
            raise explain_driver_error(str(self), error) from None

    def _require_writable(self) -> None:
        if self.is_read_only:
            raise StorageError(
                f"{self} or its folder is read-only, so its studies can only be read. "
                "To change them, copy the file to a folder of your own."
            )

    def _require_no_older_workers(self) -> None:
        """An upgrade would end their studies, and a mere `search status` must not do that."""
        held = select(jobs.c.root_id).filter_by(state=RUNNING)
        held = held.where(jobs.c.lease_expires_at > self.backend.now)
        running = self.read(select(studies.c.name).where(studies.c.id.in_(held)).order_by("name"))
        if running and self._version() != VERSION:  # another process may have upgraded it by now
            raise StorageError(
                f"Workers of an older release are running {', '.join(s.name for s in running)} in "
                f"{self}. This release would convert the database, which ends unfinished studies "
                "for good. Use the older release until they have finished, or stop its workers "
                "and wait a minute."
            )

    def _migrate(self, is_new: bool) -> None:
        from alembic import command, config  # slow to import and rarely needed

        from storage import optuna_schema

        with self.lock("schema") as connection:
            if is_new:  # so that a database which cannot be used is left as it was
                optuna_schema.check_tables(connection, str(self))
            self.backend.begin_migration(connection)
            alembic = config.Config(attributes={"connection": connection})
            alembic.set_main_option("script_location", "storage:migrations")
            command.upgrade(alembic, VERSION)

    def _version(self) -> str | None:
        if not self.backend.exists():
            return None
        with self.transaction() as connection:
            if not inspect(connection).has_table(VERSION_TABLE):
                return None
            version: str | None = connection.scalar(
                text(f"SELECT version_num FROM {VERSION_TABLE}")
            )
        if version and version > VERSION:
            raise StorageError(
                f"The database {self} has schema {version}, and this release knows only up to "
                f"{VERSION}. Upgrade fscil-search."
            )
        return version


def _reject_value(database: str, context: ExceptionContext) -> None:
    """The drivers refuse some values themselves, with Python's own exceptions."""
    error = context.original_exception
    if context.statement and isinstance(error, ValueError | OverflowError | TypeError):
        raise explain_value_error(database, error)
