"""A connection to one database, with its schema version checked."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

from sqlalchemy import Connection, Executable, Row, create_engine, inspect, text
from sqlalchemy.exc import DBAPIError, InterfaceError, OperationalError

from storage.backends import Postgres, Sqlite
from storage.errors import StorageError, Unreachable
from storage.schema import VERSION, VERSION_TABLE
from storage.url import DEFAULT_URL, describe, parse_url


class Database:
    def __init__(self, url: str | None = None) -> None:
        self.url = parse_url(url or os.environ.get("SEARCH_STORAGE") or DEFAULT_URL)
        self.backend = (Sqlite if self.url.get_backend_name() == "sqlite" else Postgres)(self.url)
        self.engine = create_engine(self.url, **self.backend.engine_options)

    def __str__(self) -> str:
        return describe(self.url)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.engine.dispose()

    def has_tables(self) -> bool:
        """For readers: looking at an empty database must not create anything in it."""
        if self._version() is None:
            return False
        self.set_up()
        return True

    def set_up(self) -> None:
        """Create or upgrade our tables. Any number of processes may do so at once."""
        if self._version() != VERSION:
            self._migrate()
        self.backend.adopt()

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        with self.explaining_errors(), self.engine.begin() as connection:
            yield connection

    def read(self, query: Executable) -> Sequence[Row[*tuple[Any, ...]]]:
        """Outside a transaction, which Postgres would end while many rows are being decoded."""
        with self.explaining_errors(), self.engine.connect() as connection:
            return connection.execution_options(isolation_level="AUTOCOMMIT").execute(query).all()

    @contextmanager
    def lock(self, name: str) -> Iterator[Connection]:
        """A transaction that excludes every other process and thread holding this name."""
        with self.explaining_errors(), self.backend.lock(self.engine, name) as connection:
            yield connection

    @contextmanager
    def explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except DBAPIError as error:
            may_pass = isinstance(error, OperationalError | InterfaceError)
            kind = Unreachable if may_pass or error.connection_invalidated else StorageError
            reason = str(error.orig).strip().splitlines()[0].rstrip(".")
            raise kind(
                f"Cannot use the database {self}: {reason}. "
                "Check it, and the address in --storage or SEARCH_STORAGE."
            ) from None

    def _migrate(self) -> None:
        from alembic import command, config  # slow to import and rarely needed

        with self.lock("schema") as connection:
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
