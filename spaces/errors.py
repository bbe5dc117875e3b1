from collections.abc import Collection, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

from pydantic import ValidationError

MAX_LISTED = 60


class InputError(ValueError):
    """An argument or a dataset is wrong. The message names the cause and the remedy."""

    def __str__(self) -> str:
        return "\n".join(self.lines())

    def lines(self) -> list[str]:
        """Each argument is a line. So a line break within one is known to be part of a name."""
        return list(map(str, self.args))


class MachineFault(InputError):
    """A full disk or a failed read. It may pass, so it is never held against the input."""


@contextmanager
def reading_stored_json() -> Iterator[None]:
    """What we stored passed the same checks, so only a newer release's JSON can fail them."""
    try:
        yield
    except ValidationError:
        raise InputError("The study is from a newer release. Upgrade fscil-search.") from None


def guess(name: str, known: Collection[str]) -> str:
    return "".join(f" Did you mean {match}?" for match in get_close_matches(name, known, n=1))


def require_known(kind: str, name: str, known: Collection[str]) -> None:
    if name in known:
        return
    listed = ", ".join(list(known)[:MAX_LISTED]) + (", …" if len(known) > MAX_LISTED else "")
    raise InputError(f"Unknown {kind} {name!r}.{guess(name, known)} Choose from: {listed}.")
