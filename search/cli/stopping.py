"""Ctrl-C, a scheduler's stop and a closed terminal: hand trials back, and print no traceback."""

import atexit
import logging
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from types import FrameType
from typing import NoReturn

GRACE_SECONDS = 3.0  # a later Ctrl-C than this does not wait for the handing back
RETRY_SECONDS = 0.05
SHOW_CURSOR = b"\x1b[?25h"


def run_until_stopped(command: Callable[[], int], stops: Sequence[signal.Signals]) -> int:
    """Return the command's exit code, or 128 plus the signal that has stopped it."""
    stopper = _Stopper()
    sys.unraisablehook = stopper.on_unraisable
    try:
        for stop in stops:
            signal.signal(stop, stopper.on_signal)
            atexit.register(signal.signal, stop, signal.SIG_IGN)  # the exit code is settled by then
        code = command()
        stopper.is_running = False
    except BaseException:  # a library may have turned the interruption into any error
        stopper.is_running = False
        if not stopper.number:
            raise
        code = 128 + stopper.number
    return code


class _Stopper:
    def __init__(self) -> None:
        self.is_running, self.number, self.since = True, 0, 0.0
        self.raised: BaseException | None = None

    def on_signal(self, number: int, frame: FrameType | None) -> None:
        if self.number:  # a second signal must not cut the handing back short
            if number == signal.SIGINT and time.monotonic() - self.since > GRACE_SECONDS:
                _exit_now(number)
            return
        self.number, self.since = number, time.monotonic()
        # An exception can abort a half-imported C extension. Without threads no trial is held.
        if threading.active_count() == 1 and _is_importing(frame):
            _exit_now(number)
        if self.is_running:
            logging.lastResort = logging.NullHandler()  # SQLAlchemy would log the interruption
            is_ctrl_c = number == signal.SIGINT
            self.raised = KeyboardInterrupt() if is_ctrl_c else SystemExit(128 + number)
            raise self.raised

    def on_unraisable(self, unraisable: "sys.UnraisableHookArgs") -> None:
        """Send the signal again if a finaliser has swallowed its exception."""
        if self.raised is not None and unraisable.exc_value is self.raised:
            threading.Timer(RETRY_SECONDS, self._repeat).start()
        elif not self.number:  # what an interruption leaves half-built may fail to clean up
            sys.__unraisablehook__(unraisable)

    def _repeat(self) -> None:
        number, self.number = self.number, 0
        os.kill(os.getpid(), number)


def _is_importing(frame: FrameType | None) -> bool:
    files = (caller.f_code.co_filename for caller, _ in traceback.walk_stack(frame))
    return any(file.startswith("<frozen importlib") for file in files)


def _exit_now(number: int) -> NoReturn:
    with suppress(OSError):
        if os.isatty(2):
            os.write(2, SHOW_CURSOR)  # a progress bar hides it
    os._exit(128 + number)
