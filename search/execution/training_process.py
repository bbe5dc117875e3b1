"""A worker's handle on its training process (see `child`)."""

import logging
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from multiprocessing.connection import Connection
from queue import Empty, Queue

from search.errors import WorkerError
from search.execution.machine import count_kills, cpu_seconds_if_runnable
from search.execution.messages import (
    Alive,
    ArtifactWanted,
    Assignment,
    Checkpoint,
    Crashed,
    Exhausted,
    JobOutcome,
)
from spaces.jobs import parse_job
from trainers.engine.memory import MACHINE, OutOfMemory
from trainers.runtime.progress import log
from trainers.runtime.results import Progress

STDERR = 2
START_UP_SECONDS = 600.0  # importing torch from a network disk


def spawn(device: str, pipe: Connection) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        # -P: the user's folder may hold a `trainers` or `spaces` of its own.
        [sys.executable, "-P", "-m", "search.execution.child_main", device, str(pipe.fileno())],
        stdin=subprocess.PIPE,
        stdout=STDERR,  # stdout is for results
        pass_fds=[pipe.fileno()],
        process_group=0,  # Ctrl-C is the worker's to handle
    )


class TrainingProcess:
    """Threads work the pipe, so a process that freezes in mid-message cannot freeze its worker."""

    def __init__(self, device: str, hang_seconds: float) -> None:
        self.device, self.hang_seconds = device, hang_seconds
        self.is_ready = False  # it has its imports and its device
        self.silence = 0.0  # seconds since the last message, less those spent waiting for a core
        self.cpu_seconds = 0.0
        self.assignment: Assignment | None = None
        self.kills = 0  # for memory, on this machine, before that assignment
        self.pipe, theirs = multiprocessing.Pipe()
        with theirs:
            self.process = spawn(device, theirs)
        # Told at once, so that checkpoints do not pile up while the worker waits for the database.
        self.listener: Callable[[Progress | Checkpoint], None] = lambda news: None
        self.inbox: Queue[JobOutcome | ArtifactWanted | None] = Queue()  # None once it has died
        self.writer = ThreadPoolExecutor(1)
        self.reader = threading.Thread(target=self._read, daemon=True)
        self.reader.start()

    def is_alive(self) -> bool:
        return self.process.poll() is None

    def send(self, message: Assignment | bytes | None) -> None:
        self.silence = 0.0
        if isinstance(message, Assignment):
            self.assignment, self.kills = message, count_kills()
        self.writer.submit(self.pipe.send, message)  # if that fails, receive() reports the death

    def receive(self, timeout: float) -> JobOutcome | ArtifactWanted | None:
        """Return None if the process is still at work after `timeout`."""
        try:
            return self.inbox.get(timeout=timeout) or self._explain_death()
        except Empty:
            self._count_silence(timeout)
        limit = self.hang_seconds if self.is_ready else max(self.hang_seconds, START_UP_SECONDS)
        if self.silence > limit:
            return Crashed(f"The training process hung for {limit:.0f} s.")
        return None

    def close(self) -> None:
        with self.pipe, self.process, self.writer:  # the pipe last, once no thread uses it
            self.process.kill()
            with suppress(ProcessLookupError):  # processes that a job has forked hold the pipe too
                os.killpg(self.process.pid, signal.SIGKILL)
            self.reader.join()

    def _count_silence(self, seconds: float) -> None:
        """Add a wait to the silence. The clock would also count while the worker is frozen."""
        before, used = self.cpu_seconds, cpu_seconds_if_runnable(self.process.pid)
        if used is not None:  # on a crowded machine it is slow, and has not hung
            self.cpu_seconds, seconds = used, min(seconds, used - before)
        self.silence += seconds

    def _read(self) -> None:
        try:
            with suppress(EOFError, OSError):
                while True:
                    message = self.pipe.recv()
                    self.is_ready, self.silence = True, 0.0
                    if isinstance(message, Progress | Checkpoint):
                        self.listener(message)
                    elif isinstance(message, logging.LogRecord):
                        if log.isEnabledFor(message.levelno):
                            log.handle(message)
                    elif not isinstance(message, Alive):
                        self.inbox.put(message)
        finally:
            self.inbox.put(None)

    def _explain_death(self) -> Crashed | Exhausted:
        code = self.process.wait()
        if self.assignment and code == -signal.SIGKILL and count_kills() > self.kills:
            return Exhausted(str(OutOfMemory(MACHINE, parse_job(self.assignment.spec))))
        ending = f"was ended by {signal.Signals(-code).name}" if code < 0 else f"exited with {code}"
        # It raised before it saw a job, so every job would end the same way.
        if not self.is_ready and code > 0:
            raise WorkerError(
                f"The training process for {self.device} {ending} while starting. "
                "Its error is shown above."
            )
        hint = " That is often for lack of memory." if code == -signal.SIGKILL else ""
        return Crashed(f"The training process {ending}.{hint}")
