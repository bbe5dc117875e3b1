"""All that differs between Postgres and SQLite."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock
from sqlalchemy import URL, ColumnElement, Connection, Double, Engine, func, literal_column, select

from storage.errors import StorageError


class Postgres:
    now: ColumnElement[float] = literal_column("date_part('epoch', clock_timestamp())", Double)
    up_since: ColumnElement[float] = literal_column(
        "date_part('epoch', pg_postmaster_start_time())", Double
    )

    def __init__(self, url: URL) -> None:
        # A frozen or vanished worker must not hold its locks for good.
        options = f"-c idle_in_transaction_session_timeout=60s {url.query.get('options', '')}"
        timeouts = {
            "connect_timeout": 10,
            "keepalives_idle": 30,
            "keepalives_interval": 10,
            "keepalives_count": 3,
            "tcp_user_timeout": 60_000,
        }
        self.engine_options: dict[str, Any] = {
            "pool_pre_ping": True,
            "pool_size": 2,
            "max_overflow": -1,  # a lock holds one connection while its work needs another
            "connect_args": timeouts | dict(url.query) | {"options": options},
        }

    def exists(self) -> bool:
        return True

    def begin_migration(self, connection: Connection) -> None:
        pass

    @contextmanager
    def lock(self, engine: Engine, name: str) -> Iterator[Connection]:
        with engine.begin() as connection:
            key = zlib.crc32(f"fscil-search/{name}".encode())
            connection.execute(select(func.pg_advisory_xact_lock(key)))
            yield connection


class Sqlite:
    now: ColumnElement[float] = literal_column("((julianday('now') - 2440587.5) * 86400)", Double)
    up_since: ColumnElement[float] = literal_column("0", Double)

    def __init__(self, url: URL) -> None:
        self.file = Path(str(url.database))
        if not self.file.parent.is_dir():
            raise StorageError(f"There is no folder {self.file.parent} to hold the database.")
        self.engine_options: dict[str, Any] = {"connect_args": {"timeout": 60}}

    def exists(self) -> bool:
        return self.file.exists()

    def begin_migration(self, connection: Connection) -> None:
        connection.exec_driver_sql("PRAGMA journal_mode=WAL")  # readers then block nobody
        connection.exec_driver_sql("BEGIN IMMEDIATE")  # the driver would commit each CREATE

    @contextmanager
    def lock(self, engine: Engine, name: str) -> Iterator[Connection]:
        """One lock serves all names, as SQLite has one writer anyway. So locks must not nest."""
        lock = FileLock(f"{self.file}.lock")
        try:
            lock.acquire(poll_interval=0.01)
        except OSError as error:
            raise StorageError(f"Cannot write beside {self.file}: {error.strerror}.") from None
        try:
            with engine.begin() as connection:
                yield connection
        finally:
            lock.release()
