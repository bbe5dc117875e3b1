"""Progress with an ETA: live bars on a terminal or in a notebook, and else a line now and then."""

import importlib
import logging
import sys
import time
from collections.abc import Sequence
from datetime import timedelta
from html import escape
from typing import Any, Self

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from search.render.terminal import is_verbose, say, stderr
from spaces.jobs import AnyJob
from trainers.runtime.progress import log
from trainers.runtime.results import Progress

PLAIN_LINE_SECONDS = 15

Bar = tuple[str, float, str]  # label, fraction done, note


class Eta:
    """From the rate seen here, so it holds for any number of workers and for a resumed study."""

    def __init__(self, initial: float | None = None) -> None:
        self.initial = initial
        self.origin: tuple[float, float] | None = None

    def seconds_left(self, done: float, now: float) -> float | None:
        if self.initial is None:
            self.initial = done
        # Timed from the first sign of progress, which leaves out the start-up.
        if self.origin is None and done != self.initial:
            self.origin = (now, done)
        if self.origin is None or done <= self.origin[1]:
            return None
        return (1 - done) * (now - self.origin[0]) / (done - self.origin[1])

    def note(self, done: float) -> str:
        left = self.seconds_left(done, time.monotonic())
        return f"{done:.0%}, ETA {'unknown' if left is None else timedelta(seconds=round(left))}"


class ProgressDisplay:
    def __init__(self) -> None:
        self.eta = Eta()
        # What is printed goes above the bars, unless it is meant for a file or a pipe.
        is_shown = bool(sys.stdout and sys.stdout.isatty())
        self.live = Live(
            console=stderr, transient=True, auto_refresh=False, redirect_stdout=is_shown
        )
        self.last_line_at = time.monotonic()
        self.cell: Any = None  # the output of a notebook that it keeps up to date
        self.bars: list[Bar] = []
        self.chores: list[Bar] = []  # what holds the training up, such as computing features
        self.chore_eta = Eta()

    def __enter__(self) -> Self:
        log.addFilter(self._draws_as_a_bar)
        if is_verbose() and Console().is_jupyter:
            self.cell = importlib.import_module("IPython.display").DisplayHandle()
            self.cell.display(_as_notebook_output([]), raw=True)
        elif is_verbose() and stderr.is_interactive:
            self.live.start()
        return self

    def __exit__(self, *_: object) -> None:
        log.removeFilter(self._draws_as_a_bar)
        self.live.stop()
        if self.cell:
            self.cell.update(_as_notebook_output([]), raw=True)

    def restart(self, initial: float | None = 0.0) -> None:
        self.eta = Eta(initial)

    def update(self, label: str, done: float, details: Sequence[Bar] = ()) -> None:
        self.bars = [(label, done, self.eta.note(done)), *details]
        self._draw()

    def _draws_as_a_bar(self, record: logging.LogRecord) -> bool:
        """A logging filter: it returns False for the records that it has shown."""
        done = getattr(record, "share", None)
        if done is None:
            return True
        if done < 1:
            self.chores = [(record.getMessage().rstrip("."), done, self.chore_eta.note(done))]
        else:
            self.chores, self.chore_eta = [], Eta()
        self._draw()
        return False

    def _draw(self) -> None:
        now, bars = time.monotonic(), [*self.chores, *self.bars]
        if self.cell:
            self.cell.update(_as_notebook_output(bars), raw=True)
        elif self.live.is_started:
            grid = Table.grid(padding=(0, 2))
            for text, fraction, remark in bars:
                grid.add_row(text, ProgressBar(total=1, completed=fraction, width=20), remark)
            self.live.update(grid, refresh=True)
        elif bars and now - self.last_line_at >= PLAIN_LINE_SECONDS:
            self.last_line_at = now
            label, _, note = bars[0]
            say(f"{label}: {note}")


def _as_notebook_output(bars: Sequence[Bar]) -> dict[str, str]:
    return {
        "text/plain": "\n".join(f"{text}: {remark}" for text, _, remark in bars),
        "text/html": "".join(
            f'<div><progress value="{done:.3f}"></progress> {escape(f"{text}: {remark}")}</div>'
            for text, done, remark in bars
        ),
    }


class EpochDisplay(ProgressDisplay):
    job: AnyJob | None = None

    def report(self, job: AnyJob | None, progress: Progress) -> None:
        if job != self.job:
            self.job = job
            self.restart()
        label = f"epoch {progress.epochs_done} of {progress.epochs}, loss {progress.loss:.3f}"
        self.update(
            (f"{job.kind} " if job and job.kind != "joint" else "") + label,
            progress.epochs_done / progress.epochs,
        )
