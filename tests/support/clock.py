"""A clock that moves only when a test moves it, for leases and time limits."""

import time

from sqlalchemy import Double, literal

from search.execution import attempt
from storage import blobs
from storage.postgres import Postgres
from storage.sqlite import Sqlite


class Clock:
    """Replaces the database's time, and the time by which this process renews and downloads."""

    def __init__(self, monkeypatch):
        self.now = time.time() + 10**6  # long after the server has started
        for backend in (Sqlite, Postgres):
            monkeypatch.setattr(backend, "now", property(lambda _: literal(self.now, Double)))
        for module in (attempt, blobs):
            monkeypatch.setattr(module, "time", self)

    def monotonic(self):
        return self.now
