"""All that is particular to Postgres.

Nothing here outlives a transaction, and no caller holds two connections at once. So a pooler may
hand each transaction to another of its server connections, however few it has.
"""

import configparser
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from sqlalchemy import (
    URL,
    ColumnElement,
    Connection,
    Double,
    create_engine,
    event,
    func,
    literal_column,
    select,
)

# A frozen or vanished worker must let go of its locks well within the others' leases.
IDLE_SECONDS = 20
IDLE_SETTING = "idle_in_transaction_session_timeout"
TIMEOUTS = {
    "connect_timeout": 10,
    "keepalives_idle": 30,
    "keepalives_interval": 10,
    "keepalives_count": 3,
    "tcp_user_timeout": 60_000,
}


class Postgres:
    now: ColumnElement[float] = literal_column("date_part('epoch', clock_timestamp())", Double)
    up_since: ColumnElement[float] = literal_column(
        "date_part('epoch', pg_postmaster_start_time())", Double
    )

    def __init__(self, url: URL) -> None:
        given = _given_parameters(url)
        self.engine = create_engine(
            url,
            pool_pre_ping=True,
            pool_size=1,  # Postgres allows 100 connections by default
            max_overflow=-1,  # for a process's other workers, when they coincide
            connect_args={name: value for name, value in TIMEOUTS.items() if name not in given},
        )
        self.opening = ""
        event.listen(self.engine, "first_connect", self._choose_opening)
        event.listen(self.engine, "before_cursor_execute", self._with_opening, retval=True)

    def exists(self) -> bool:
        return True

    def adopt(self) -> None:
        pass

    def begin_migration(self, connection: Connection) -> None:
        pass

    def shrink(self, connection: Connection) -> None:
        pass  # autovacuum frees the room for later rows

    @contextmanager
    def lock(self, name: str) -> Iterator[Connection]:
        with self.engine.begin() as connection:
            key = zlib.crc32(f"fscil-search/{name}".encode())
            connection.execute(select(func.pg_advisory_xact_lock(key)))
            yield connection

    def _choose_opening(self, driver: Any, _: object) -> None:
        """Decide what each transaction starts with. A user's own time limit stands."""
        with driver, driver.cursor() as cursor:
            cursor.execute("SELECT source FROM pg_settings WHERE name = %s", [IDLE_SETTING])
            is_given = cursor.fetchone()[0] in ("client", "user", "database user")
        # At a stricter level, whoever has waited for a lock would not see what its holder wrote.
        self.opening = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; "
        if not is_given:
            self.opening += f"SET LOCAL {IDLE_SETTING} = {int(1000 * IDLE_SECONDS)}; "

    def _with_opening(
        self, _: Connection, cursor: Any, statement: str, parameters: object, *__: object
    ) -> tuple[str, object]:
        """Send the opening with a transaction's first statement, whose upload has no time limit."""
        driver = cursor.connection
        has_begun = driver.autocommit or driver.info.transaction_status
        return (statement if has_begun else self.opening + statement), parameters


def _given_parameters(url: URL) -> set[str]:
    """Name the connection parameters that the user has set. Ours would take their place."""
    given = set(url.query)
    if "PGCONNECT_TIMEOUT" in os.environ:
        given.add("connect_timeout")
    service = url.query.get("service") or os.environ.get("PGSERVICE")
    if service:
        user_file = os.environ.get("PGSERVICEFILE") or Path.home() / ".pg_service.conf"
        folder = os.environ.get("PGSYSCONFDIR")
        services = configparser.RawConfigParser(strict=False)
        with suppress(configparser.Error, UnicodeError):  # libpq says what is wrong with it
            services.read([Path(folder, "pg_service.conf"), user_file] if folder else user_file)
            given.update(services.options(str(service)))
    return given
