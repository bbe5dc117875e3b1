"""Which jobs a process's CPU workers may take, so that together they stay within free memory."""

import math
import threading
from collections.abc import Collection
from dataclasses import replace

from search.execution.devices import say_shortage
from search.planning.capacity import count_fitting
from spaces.jobs import parse_job
from storage import queue
from storage.claims import Claim
from storage.database import Database
from storage.queue import Scope
from storage.schema import WAITING
from storage.studies import Json

OFFERED_JOBS = 1000  # a query takes only so many values


class Room:
    """A job must fit beside those that are running. Alone it is tried whatever its size."""

    def __init__(self, db: Database, workers: int, free: int | None) -> None:
        self.db, self.workers, self.free = db, workers, free
        self.sizes: dict[int, int] = {}  # by job
        self.taken: dict[str, int] = {}  # by worker
        self.passed: dict[int, int] = {}  # by job, the newest one when it first did not fit
        self.is_short = False  # whether some unfinished job would not fit once for each worker
        self.announced: set[int] = set()  # the numbers of fitting workers that were printed
        self.lock = threading.Lock()

    def claim(self, worker: str, scope: Scope, lease_seconds: float) -> Claim | None:
        """Take a job that there is room for, now that the worker's last one has ended."""
        if self.free is None:
            return queue.claim(self.db, worker, scope, lease_seconds)
        with self.lock:
            self.taken.pop(worker, None)
            states = queue.list_unfinished(self.db, scope)
            sizes = self._sizes_of(states, scope)
            self._note_largest(max(sizes.values(), default=0), self.free)
            left = self.free - sum(self.taken.values()) if self.taken else math.inf
            too_large = (job for job in sizes if sizes[job] > left and states[job] == WAITING)
            newest = max(sizes, default=0)
            # Only jobs that were queued by then pass a large one, or it could wait for ever.
            last = min((self.passed.setdefault(job, newest) for job in too_large), default=newest)
            fitting = [job for job in sizes if sizes[job] <= left and job <= last][:OFFERED_JOBS]
            claim = queue.claim(self.db, worker, replace(scope, among=fitting), lease_seconds)
            if claim:
                self.taken[worker] = sizes[claim.job_id]
            return claim

    def is_full(self, worker: str) -> bool:
        """Return whether the other workers leave no room for one more job like theirs."""
        with self.lock:
            others = [size for name, size in self.taken.items() if name != worker]
        return bool(others) and sum(others) + max(others) > (self.free or 0)

    def leave(self, worker: str) -> None:
        with self.lock:
            self.taken.pop(worker, None)

    def _sizes_of(self, queued: Collection[int], scope: Scope) -> dict[int, int]:
        unknown = set(queued) - self.sizes.keys()
        if unknown:
            specs = queue.read_specs(self.db, scope, oldest_job=min(unknown))
            self.sizes |= {job: _memory_bytes(spec) for job, spec in specs.items()}
        return {job: self.sizes[job] for job in queued if job in self.sizes}

    def _note_largest(self, size: int, free: int) -> None:
        fitting = count_fitting(self.workers, size, free)
        self.is_short = fitting < self.workers
        if fitting not in self.announced:
            self.announced.add(fitting)
            say_shortage(self.workers, size, free)


def _memory_bytes(spec: Json) -> int:
    from trainers.engine.hardware import release_memory  # imports torch
    from trainers.run.footprint import memory_bytes

    try:
        return memory_bytes(parse_job(spec))
    except Exception:  # its training process meets the same error, and reports it
        return 0
    finally:
        release_memory("cpu")  # it has built the network
