"""A worker's handle on its training process (see `child`)."""

import multiprocessing
import signal
import subprocess
import sys
from contextlib import suppress

from search.errors import WorkerError
from search.messages import Crashed, Message, Need, Outcome, Ready
from trainers.results import Progress

STDERR = 2


class TrainingProcess:
    def __init__(self, device: str) -> None:
        self.device = device
        self.ready = False
        self.pipe, theirs = multiprocessing.Pipe()
        with theirs:
            self.process = subprocess.Popen(
                # -P: the user's folder may hold a `trainers` or `spaces` of its own.
                [sys.executable, "-P", "-m", "search.child", device, str(theirs.fileno())],
                stdin=subprocess.PIPE,
                stdout=STDERR,  # stdout is for results
                pass_fds=[theirs.fileno()],
                process_group=0,  # Ctrl-C is the worker's to handle
            )

    def is_alive(self) -> bool:
        return self.process.poll() is None

    def send(self, message: object) -> None:
        with suppress(ConnectionError):  # receive() reports the death
            self.pipe.send(message)

    def receive(self, timeout: float) -> Progress | Need | Outcome | None:
        try:
            message: Message | None = self.pipe.recv() if self.pipe.poll(timeout) else None
        except (EOFError, OSError):
            code = self.process.wait()
            ending = (
                f"was ended by {signal.Signals(-code).name}" if code < 0 else f"exited with {code}"
            )
            # It raised before it saw a job, so every job would end the same way.
            if not self.ready and code > 0:
                raise WorkerError(
                    f"The training process for {self.device} {ending} while starting. "
                    "Its error is shown above."
                ) from None
            return Crashed(f"The training process {ending}.")
        if isinstance(message, Ready):
            self.ready = True
            return None
        return message

    def close(self) -> None:
        with self.pipe, self.process:
            self.process.kill()
