"""Results go to stdout and all else to stderr.

Users choose names, so text is never read as markup, and its control characters are spelled out.
That includes line breaks: give each line as an argument of its own.
"""

import io
import logging
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from pydantic_core import to_json
from rich.console import Console, RenderableType
from rich.text import Text

from search.text import printable
from spaces.errors import InputError


class _Console(Console):
    def render_str(self, text: str, **options: Any) -> Text:
        """rich passes every string through here: a message, a table's cell or a bar's label."""
        return super().render_str(printable(text), **options)


class _Stderr(_Console):
    def on_broken_pipe(self) -> None:
        """Go on in silence, where rich would exit."""
        self.quiet = True


log = logging.getLogger("search")
# In a notebook too it writes plain text, which keeps its lines together.
stderr = _Stderr(stderr=True, markup=False, emoji=False, highlight=False, force_jupyter=False)


def is_verbose() -> bool:
    """Return False if the user has raised the level of the logger `search`."""
    return log.level <= logging.INFO


def say(*lines: str) -> None:
    if is_verbose():
        say_always(*lines)


def say_always(*lines: str) -> None:
    with suppress(OSError):  # work goes on when its terminal has gone
        stderr.print(*lines, sep="\n", soft_wrap=True)


def stdout() -> Console:
    is_terminal = sys.stdout and sys.stdout.isatty()
    width = None if is_terminal else 10_000  # a file or pipe has no width to fit into
    return _Console(markup=False, emoji=False, highlight=False, width=width)


@contextmanager
def checked_stdout() -> Iterator[None]:
    """Make a full disk an error for `printing`, and only once. It is for a whole process."""
    if isinstance(getattr(out := sys.stdout, "buffer", None), io.FileIO):
        # Under PYTHONUNBUFFERED, Python drops the rest of a write that fits only in part.
        sys.stdout = os.fdopen(out.fileno(), "w", 1, out.encoding, out.errors, closefd=False)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name may not fit into the locale's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    yield
    try:
        print(end="", flush=True)
    except OSError:  # the interpreter would try again as it shuts down
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@contextmanager
def printing() -> Iterator[None]:
    """Deliver what the block prints, or name the file that could not take it."""
    try:
        yield
        print(end="", flush=True)
    except BrokenPipeError:  # its reader has had enough
        raise
    except OSError as error:
        raise InputError(
            f"Cannot write {Path('/dev/stdout').resolve()}: {error.strerror}. "
            "The output there is incomplete."
        ) from None


def show(*results: RenderableType) -> None:
    with printing():
        for result in results:
            stdout().print(result, soft_wrap=isinstance(result, str))


def show_json(data: object) -> None:
    with printing():
        print(_as_json(data))


def show_json_list(parts: Iterable[Sequence[object]]) -> None:
    """Print one list, whose parts are not empty. It is valid JSON even if an error ends them."""
    is_open = False
    try:
        for part in parts:
            with printing():
                print("," if is_open else "[", _as_json(part)[1:-1].rstrip(), sep="", end="")
                is_open = True
    finally:
        with printing():
            print("\n]" if is_open else "[]")


def _as_json(data: object) -> str:
    return to_json(data, indent=2, ensure_ascii=True, inf_nan_mode="null").decode()


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        record.msg, record.args = printable(record.getMessage()), ()  # for later handlers too
        if not logging.root.handlers:  # a program that has set up logging gets it there
            say_always(record.msg)  # through the console, to appear above a live display


@cache
def log_to_terminal() -> None:
    log.setLevel(log.level or logging.INFO)
    log.addHandler(_Handler())
