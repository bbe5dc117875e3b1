"""Compare with what a release gave, and load the databases that it wrote."""

import gzip
import sqlite3
from contextlib import closing

from sqlalchemy import update

from storage.database import Database
from storage.schema import RUNNING, jobs


def holds(new, old):
    """Later releases may add fields."""
    if isinstance(old, dict):
        return all(holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


def restore(dump, url):
    """Fill an empty database from a gzipped SQL dump."""
    with Database(url) as db, closing(db.engine.raw_connection()) as raw:
        is_sqlite = isinstance(raw.driver_connection, sqlite3.Connection)
        execute = raw.cursor().executescript if is_sqlite else raw.cursor().execute
        execute(gzip.decompress(dump.read_bytes()).decode())
        raw.commit()
    with Database(url) as db, db.transaction() as connection:
        # Its workers are gone, whatever this machine's clock says.
        connection.execute(update(jobs).filter_by(state=RUNNING).values(lease_expires_at=0))
