"""Results go to stdout and all else to stderr. Text is never read as markup: users choose names."""

import logging
import sys
from contextlib import suppress

from pydantic_core import to_json
from rich.console import Console, RenderableType


class _Stderr(Console):
    def on_broken_pipe(self) -> None:
        """rich would exit here."""
        self.quiet = True


stderr = _Stderr(stderr=True, markup=False, emoji=False, highlight=False)


def say(message: str) -> None:
    with suppress(OSError):  # work goes on when its terminal has gone
        stderr.print(message, soft_wrap=True)


def stdout() -> Console:
    width = None if sys.stdout.isatty() else 10_000  # a file or pipe has no width to fit into
    return Console(markup=False, emoji=False, highlight=False, width=width)


def show(*results: RenderableType) -> None:
    for result in results:
        stdout().print(result, soft_wrap=isinstance(result, str))


def show_json(data: object) -> None:
    print(to_json(data, indent=2, ensure_ascii=True, inf_nan_mode="null").decode())


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())  # through the console, to appear above a live display


def log_to_terminal() -> None:
    log = logging.getLogger("search")
    log.setLevel(logging.INFO)
    log.addHandler(_Handler())
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)


def quieten_optuna() -> None:
    import optuna

    optuna.logging.set_verbosity(optuna.logging.WARNING)
