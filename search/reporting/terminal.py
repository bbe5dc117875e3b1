"""Results go to stdout and all else to stderr. Text is never read as markup: users choose names."""

import logging
import sys
from contextlib import suppress
from functools import cache

from pydantic_core import to_json
from rich.console import Console, RenderableType


class _Stderr(Console):
    def on_broken_pipe(self) -> None:
        """Go on in silence, where rich would exit."""
        self.quiet = True


log = logging.getLogger("search")
# In a notebook too it writes plain text, which keeps its lines together.
stderr = _Stderr(stderr=True, markup=False, emoji=False, highlight=False, force_jupyter=False)


def is_verbose() -> bool:
    """Return False if the user has raised the level of the logger `search`."""
    return log.level <= logging.INFO


def say(message: str) -> None:
    if is_verbose():
        say_always(message)


def say_always(message: str) -> None:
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
        if not logging.root.handlers:  # a program that has set up logging gets it there
            say_always(record.getMessage())  # through the console, to appear above a live display


@cache
def log_to_terminal() -> None:
    log.setLevel(log.level or logging.INFO)
    log.addHandler(_Handler())
