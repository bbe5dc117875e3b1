from collections.abc import Collection
from difflib import get_close_matches


class InputError(ValueError):
    """An argument or a dataset is wrong. The message names the cause and the remedy."""


def require_known(kind: str, name: str, known: Collection[str]) -> None:
    if name in known:
        return
    guess = "".join(f" Did you mean {match}?" for match in get_close_matches(name, known, n=1))
    raise InputError(f"Unknown {kind} {name!r}.{guess} Choose from: {', '.join(known)}.")
