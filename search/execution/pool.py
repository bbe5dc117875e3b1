"""The workers of one process. Each is a thread that mostly waits for its own training process."""

import logging
import os
import socket
import threading
from collections.abc import Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import ExitStack
from typing import Self

from search.errors import WorkerError
from search.execution.health import DeviceFaults
from search.execution.room import Room
from search.execution.worker import Worker, WorkerConfig
from storage.database import Database
from storage.mirror import Mirror

log = logging.getLogger(__name__)


class WorkerPool:
    """Works from entry to exit. Leaving early hands the running jobs back, with checkpoints."""

    def __init__(self, db: Database, devices: Sequence[str], config: WorkerConfig) -> None:
        self.db, self.devices, self.config = db, devices, config

    def __enter__(self) -> Self:
        self.db.set_up()
        mirror, stop = Mirror(self.db), threading.Event()
        process = f"{socket.gethostname()}/{os.getpid()}"
        faults = {device: DeviceFaults() for device in self.devices}
        room = Room(self.db, len(self.devices), self.config.free_bytes)
        self.workers = []
        for slot, device in enumerate(self.devices):
            name = f"{process}.{slot}/{device}"
            worker = Worker(name, device, mirror, self.config, stop, faults[device], room)
            self.workers.append(worker)
        with ExitStack() as stack:
            threads = stack.enter_context(ThreadPoolExecutor(max(1, len(self.devices))))
            stack.callback(stop.set)
            self.worker_of = {threads.submit(worker.run): worker for worker in self.workers}
            self.running = set(self.worker_of)
            self.cleanup = stack.pop_all()
        self.unfit: dict[str, str] = {}  # why each has stopped, by its name
        return self

    def __exit__(self, *_: object) -> None:
        self.cleanup.close()

    def wait(self, timeout: float | None = None) -> bool:
        """Return whether all have finished. One unfit GPU does not stop the other workers."""
        while self.running:
            done, self.running = wait(self.running, timeout, return_when=FIRST_EXCEPTION)
            for future in done:
                try:
                    future.result()
                except WorkerError as error:
                    self.unfit[self.worker_of[future].name] = str(error)
                    if self.running:
                        log.warning("A worker has stopped. %s", error)
            if self.running and timeout is not None:
                return False
        if reasons := self._reasons_for_work_left():
            raise WorkerError(" ".join(sorted(reasons)))
        return True

    def _reasons_for_work_left(self) -> set[str]:
        declined = [
            worker.searches.declined for worker in self.workers if worker.name not in self.unfit
        ]
        if not declined:
            return set(self.unfit.values())
        by_all = set.intersection(*map(set, declined))
        return {reasons[root] for reasons in declined for root in by_all}
