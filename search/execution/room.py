"""Which of a process's CPU workers may train, so that together they stay within free memory."""

import threading
from dataclasses import replace

from search.execution.devices import count_fitting, say_shortage
from spaces.jobs import parse_job
from storage.database import Database
from storage.queue import Scope, list_unfinished, read_specs
from storage.studies import Json


class Room:
    """Has a place for as many workers as could each train the largest unfinished job."""

    def __init__(self, db: Database, workers: int, free: int | None) -> None:
        self.db, self.workers, self.free = db, workers, free
        self.sizes: dict[int, int] = {}  # by job
        self.inside: set[str] = set()
        self.said: set[int] = set()
        self.lock = threading.Lock()

    def enter(self, worker: str, scope: Scope) -> Scope | None:
        """Return what the worker may take, or None. It keeps its place from job to job."""
        if self.free is None:
            return scope
        with self.lock:
            queued = list_unfinished(self.db, scope)
            if unknown := set(queued) - self.sizes.keys():
                specs = read_specs(self.db, scope, oldest_job=min(unknown))
                self.sizes |= {job: _memory_bytes(spec) for job, spec in specs.items()}
            largest = max((self.sizes.get(job, 0) for job in queued), default=0)
            if (places := count_fitting(self.workers, largest, self.free)) not in self.said:
                self.said.add(places)
                say_shortage(self.workers, largest, self.free)
            self.inside.discard(worker)
            if len(self.inside) >= max(1, places):
                return None
            self.inside.add(worker)
        return replace(scope, newest_job=max(queued, default=0))  # later ones are not sized yet

    def leave(self, worker: str) -> None:
        self.inside.discard(worker)


def _memory_bytes(spec: Json) -> int:
    from trainers.footprint import memory_bytes  # imports torch

    try:
        return memory_bytes(parse_job(spec))
    except Exception:  # its training process meets the same error, and reports it
        return 0
