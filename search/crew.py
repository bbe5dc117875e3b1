"""The workers of one process. Each is a thread that mostly waits for its own training process."""

import os
import socket
import threading
from collections.abc import Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import ExitStack
from typing import Self

from search.errors import WorkerError
from search.worker import Worker
from storage.database import Database
from storage.mirror import Mirror
from storage.studies import StudyRow


class Crew:
    """Works from entry to exit. Leaving early hands the running jobs back to the queue."""

    def __init__(
        self, db: Database, devices: Sequence[str], study: StudyRow | None, exit_when_idle: bool
    ) -> None:
        self.db, self.devices, self.exit_when_idle = db, devices, exit_when_idle
        self.only = study.root_id if study else None

    def __enter__(self) -> Self:
        self.db.set_up()
        with ExitStack() as stack:
            mirror = stack.enter_context(Mirror(self.db))
            threads = stack.enter_context(ThreadPoolExecutor(max(1, len(self.devices))))
            stop = threading.Event()
            stack.callback(stop.set)
            process = f"{socket.gethostname()}/{os.getpid()}"
            self.workers = [
                Worker(
                    f"{process}.{slot}/{device}",
                    device,
                    mirror,
                    self.only,
                    self.exit_when_idle,
                    stop,
                )
                for slot, device in enumerate(self.devices)
            ]
            self.running = [threads.submit(worker.run) for worker in self.workers]
            self.cleanup = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self.cleanup.close()

    def wait(self, timeout: float | None = None) -> bool:
        """Return whether the workers have finished, or raise what stopped one of them."""
        done, working = wait(self.running, timeout, return_when=FIRST_EXCEPTION)
        for future in done:
            future.result()
        if working:
            return False
        if declined := {why for worker in self.workers for why in worker.declined.values()}:
            raise WorkerError(" ".join(sorted(declined)))
        return True
