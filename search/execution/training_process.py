"""A worker's handle on its training process (see `child`)."""

import multiprocessing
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
from search.execution import shortages
from search.execution.messages import (
    Alive,
    Checkpoint,
    Crashed,
    Exhausted,
    Need,
    Note,
    Order,
    Outcome,
)
from spaces.jobs import parse_job
from trainers.engine.memory import MACHINE, OutOfMemory
from trainers.runtime.progress import log
from trainers.runtime.results import Progress, Result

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
        self.ready, self.silence = False, 0.0
        self.order: Order | None = None
        self.kills = 0  # for memory, on this machine, before that order
        self.has_advanced = False  # to a new checkpoint, since that order
        self.pipe, theirs = multiprocessing.Pipe()
        with theirs:
            self.process = spawn(device, theirs)
        # Told at once, so that checkpoints do not pile up while the worker waits for the database.
        self.listener: Callable[[Progress | Checkpoint], None] = lambda news: None
        self.inbox: Queue[Outcome | Need | Alive | None] = Queue()
        self.writer = ThreadPoolExecutor(1)
        self.reader = threading.Thread(target=self._read, daemon=True)
        self.reader.start()

    def is_alive(self) -> bool:
        return self.process.poll() is None

    def send(self, message: object) -> None:
        self.silence = 0.0
        if isinstance(message, Order):
            self.order, self.kills, self.has_advanced = message, shortages.count_kills(), False
        self.writer.submit(self.pipe.send, message)  # if that fails, receive() reports the death

    def receive(self, timeout: float) -> Outcome | Need | None:
        try:
            message = self.inbox.get(timeout=timeout)
        except Empty:
            # Not by the clock, which also runs while the worker itself is frozen or busy.
            self.silence += timeout
            limit = self.hang_seconds if self.ready else max(self.hang_seconds, START_UP_SECONDS)
            hung = Crashed(f"The training process hung for {limit:.0f} s.")
            return hung if self.silence > limit else None
        if message is None:
            message = self._explain_death()
        if self.order and isinstance(message, Exhausted):
            if self.has_advanced:  # so its steps fit, and its work is worth resuming
                return Crashed(message.reason)
            return shortages.judge(self.device, self.order, message.reason)
        if self.order and isinstance(message, Result):
            shortages.note_result(self.device, self.order)
        self.ready, self.silence = True, 0.0
        return None if isinstance(message, Alive) else message

    def close(self) -> None:
        with self.pipe, self.process, self.writer:  # the pipe last, once no thread uses it
            self.process.kill()
            self.reader.join()

    def _read(self) -> None:
        try:
            with suppress(EOFError, OSError):
                while True:
                    if isinstance(message := self.pipe.recv(), Progress | Checkpoint):
                        self.has_advanced |= isinstance(message, Checkpoint)
                        self.listener(message)
                        message = Alive()
                    elif isinstance(message, Note):
                        log.info("%s", message.text, extra={"share": message.share})
                        message = Alive()
                    self.inbox.put(message)
        finally:
            self.inbox.put(None)

    def _explain_death(self) -> Crashed | Exhausted:
        code = self.process.wait()
        if self.order and code == -signal.SIGKILL and shortages.count_kills() > self.kills:
            return Exhausted(str(OutOfMemory(MACHINE, parse_job(self.order.spec))))
        ending = f"was ended by {signal.Signals(-code).name}" if code < 0 else f"exited with {code}"
        # It raised before it saw a job, so every job would end the same way.
        if not self.ready and code > 0:
            raise WorkerError(
                f"The training process for {self.device} {ending} while starting. "
                "Its error is shown above."
            )
        hint = " That is often for lack of memory." if code == -signal.SIGKILL else ""
        return Crashed(f"The training process {ending}.{hint}")
