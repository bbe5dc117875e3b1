"""All that differs between Postgres and SQLite."""

import socket
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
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
        # A frozen or vanished worker must let go of its locks well within the others' leases.
        options = f"-c idle_in_transaction_session_timeout=20s {url.query.get('options', '')}"
        timeouts = {
            "connect_timeout": 10,
            "keepalives_idle": 30,
            "keepalives_interval": 10,
            "keepalives_count": 3,
            "tcp_user_timeout": 60_000,
        }
        self.engine_options: dict[str, Any] = {
            "pool_pre_ping": True,
            "pool_size": 1,  # Postgres allows 100 connections by default
            "max_overflow": -1,  # for a process's other workers, when they coincide
            "connect_args": timeouts | dict(url.query) | {"options": options},
        }

    def exists(self) -> bool:
        return True

    def adopt(self) -> None:
        pass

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
        # Kept beside the file, since even reading it from a second host can corrupt it.
        self.home = Path(f"{self.file}.host")
        host = self.home.read_text().strip() if self.home.exists() and self.exists() else ""
        if host not in ("", socket.gethostname()):
            raise StorageError(
                f"{self.file} belongs to the host {host}, and SQLite is not safe across machines. "
                "Use Postgres: --storage postgresql://USER@HOST/DATABASE. If the file has moved "
                f"here for good, or this machine was renamed, delete {self.home}."
            )
        self.engine_options: dict[str, Any] = {"connect_args": {"timeout": 60}}

    def adopt(self) -> None:
        """Mark the file as this host's."""
        with suppress(OSError):  # a read-only folder has no writers to keep apart
            if not self.home.exists() or self.home.read_text() != socket.gethostname():
                self.home.write_text(socket.gethostname())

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
