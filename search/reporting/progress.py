"""Progress with an ETA: live bars on a terminal, an occasional plain line elsewhere."""

import time
from collections.abc import Sequence
from datetime import timedelta
from typing import Self

from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from search.reporting.terminal import say, stderr
from spaces.jobs import AnyJob
from trainers.results import Progress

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


class ProgressDisplay:
    def __init__(self) -> None:
        self.eta = Eta()
        self.live = Live(console=stderr, transient=True, auto_refresh=False)
        self.last_line_at = time.monotonic()

    def __enter__(self) -> Self:
        if stderr.is_interactive:
            self.live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.live.stop()

    def restart(self) -> None:
        self.eta = Eta(initial=0.0)

    def update(self, label: str, done: float, details: Sequence[Bar] = ()) -> None:
        now = time.monotonic()
        left = self.eta.seconds_left(done, now)
        note = f"{done:.0%}, ETA {'unknown' if left is None else timedelta(seconds=round(left))}"
        if stderr.is_interactive:
            grid = Table.grid(padding=(0, 2))
            for text, fraction, remark in [(label, done, note), *details]:
                grid.add_row(text, ProgressBar(total=1, completed=fraction, width=20), remark)
            self.live.update(grid, refresh=True)
        elif now - self.last_line_at >= PLAIN_LINE_SECONDS:
            self.last_line_at = now
            say(f"{label}: {note}")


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
