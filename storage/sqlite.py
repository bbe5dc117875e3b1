"""All that is particular to SQLite."""

import os
import shutil
import socket
import sqlite3
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import cast

from filelock import FileLock
from sqlalchemy import (
    URL,
    ColumnElement,
    Connection,
    Double,
    NullPool,
    create_engine,
    literal_column,
)

from storage.errors import StorageError

BUSY_SECONDS = 60


class Sqlite:
    now: ColumnElement[float] = literal_column("((julianday('now') - 2440587.5) * 86400)", Double)
    up_since: ColumnElement[float] = literal_column("0", Double)

    def __init__(self, url: URL) -> None:
        self.file = Path(str(url.database))
        if not self.file.parent.is_dir():
            raise StorageError(f"There is no folder {self.file.parent} to hold the database.")
        # Kept beside the file, since even reading it from a second host can corrupt it.
        self.host_file = Path(f"{self.file}.host")
        self._open(url)

    def _open(self, url: URL) -> None:
        self._check_host()
        self.engine = create_engine(url, connect_args={"timeout": BUSY_SECONDS})

    def _check_host(self) -> None:
        host = (
            self.host_file.read_text().strip() if self.host_file.exists() and self.exists() else ""
        )
        if host not in ("", socket.gethostname()):
            raise StorageError(
                f"{self.file} belongs to the host {host}, and SQLite is not safe across machines. "
                "Use Postgres: --storage postgresql://USER@HOST/DATABASE. If the file has moved "
                f"here for good, or this machine was renamed, delete {self.host_file}."
            )

    def adopt(self) -> None:
        """Mark the file as this host's."""
        with suppress(OSError):  # the mark may be another user's
            if not self.host_file.exists() or self.host_file.read_text() != socket.gethostname():
                self.host_file.write_text(socket.gethostname())

    def exists(self) -> bool:
        return self.file.exists()

    def begin_migration(self, connection: Connection) -> None:
        connection.exec_driver_sql("PRAGMA auto_vacuum=INCREMENTAL")  # only a new file takes it
        connection.exec_driver_sql("PRAGMA journal_mode=WAL")  # readers then block nobody
        connection.exec_driver_sql("BEGIN IMMEDIATE")  # the driver would commit each CREATE

    def shrink(self, connection: Connection) -> None:
        """Rewrite a file that cannot give back single pages, after which it can."""
        if not connection.exec_driver_sql("PRAGMA auto_vacuum").scalar():
            connection.exec_driver_sql("PRAGMA auto_vacuum=INCREMENTAL")
            connection.exec_driver_sql("VACUUM")
        # As a script, since the driver would stop after one page.
        script = "PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(TRUNCATE)"
        try:
            cast(sqlite3.Connection, connection.connection.driver_connection).executescript(script)
        except sqlite3.Error as error:
            raise StorageError(f"Cannot write to {self.file}: {error}.") from None

    @contextmanager
    def lock(self, name: str) -> Iterator[Connection]:
        """One lock serves all names, as SQLite has one writer anyway. So locks must not nest."""
        lock = FileLock(f"{self.file}.lock")
        try:
            lock.acquire(poll_interval=0.01)
        except OSError as error:
            raise StorageError(f"Cannot write beside {self.file}: {error.strerror}.") from None
        try:
            with self.engine.begin() as connection:
                if name == "studies":  # it locks jobs' rows, which SQLite does only as a writer
                    connection.exec_driver_sql("BEGIN IMMEDIATE")
                yield connection
        finally:
            lock.release()


class ReadOnlySqlite(Sqlite):
    """A file that this user cannot change, or cannot put SQLite's log beside."""

    def _open(self, url: URL) -> None:
        self.source = self.file
        # Each connection looks afresh, since the file's owner may start or stop writing.
        self.engine = create_engine(url, creator=self._connect, poolclass=NullPool)

    def use_copy(self) -> Path:
        """Read a temporary copy from now on, and return its path."""
        if self.source != self.file:
            return self.source
        try:
            folder = tempfile.mkdtemp(prefix="fscil-search-")
            weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
            copy = Path(folder, "copy.db")
            if _log_of(self.file).exists():
                shutil.copyfile(_log_of(self.file), _log_of(copy))
            shutil.copyfile(self.file, copy)
        except OSError as error:
            raise StorageError(
                f"{self.file} is read-only and can be read only from a temporary copy, which "
                f"failed: {error.strerror}. Copy it to a folder of your own, or set TMPDIR."
            ) from None
        with closing(sqlite3.connect(copy)) as connection:
            connection.execute("PRAGMA wal_checkpoint")  # closing then removes the log
        self.source = copy
        return copy

    def _connect(self) -> sqlite3.Connection:
        if _log_of(self.source).exists():  # it holds the latest changes, and may have a writer
            self._check_host()
            if not Path(f"{self.source}-shm").exists():  # its index, which a reader would write
                self.use_copy()
        # Without a log the file is whole. Called immutable, it is read without making one.
        is_whole = not any(Path(f"{self.source}-{kind}").exists() for kind in ("wal", "journal"))
        address = f"{self.source.as_uri()}?mode=ro&immutable={is_whole:d}"
        return sqlite3.connect(address, uri=True, timeout=BUSY_SECONDS, check_same_thread=False)


def open_sqlite(url: URL) -> Sqlite:
    file = Path(str(url.database))
    # In this order, since another process may create the file between two looks.
    if not os.access(file, os.F_OK):
        return Sqlite(url)
    is_writable = os.access(file, os.W_OK) and os.access(file.parent, os.W_OK)
    return Sqlite(url) if is_writable else ReadOnlySqlite(url)


def _log_of(file: Path) -> Path:
    return Path(f"{file}-wal")
