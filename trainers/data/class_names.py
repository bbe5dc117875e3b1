"""When two names are those of one class."""

import unicodedata
from collections.abc import Sequence

from spaces.errors import InputError
from trainers.data.files import Files
from trainers.runtime.progress import log


def class_key(name: str) -> str:
    """Return a name without what people do not mean: letter case, Unicode form and stray spaces."""
    folded = _composed(unicodedata.normalize("NFD", name).casefold())
    return "/".join(" ".join(part.split()) for part in folded.split("/"))


def merged_by_name(files: Files, known: Sequence[str] = ()) -> dict[str, list[str]]:
    """Join the spellings of each class. It gets its `known` name, or its commonest spelling."""
    spellings: dict[str, list[str]] = {}
    for name in known:
        spellings.setdefault(class_key(name), []).append(name)
    for name in sorted(files, key=lambda name: (name != name.strip(), -len(files[name]))):
        spellings.setdefault(class_key(name), [name])

    merged: dict[str, list[str]] = {}
    for name, paths in files.items():
        spelled = _one_of(spellings[class_key(name)], name)
        if _composed(spelled) != _composed(name):
            log.info("%r is taken as the class %r.", name, spelled)
        merged.setdefault(spelled, []).extend(paths)
    return merged


def _one_of(classes: Sequence[str], name: str) -> str:
    """A model may tell `A` from `a`. Then only the exact name says which is meant."""
    if name in classes:
        return name
    exact = [known for known in classes if _composed(known) == _composed(name.strip())]
    if len(exact or classes) > 1:
        raise InputError(f"{name!r} could be {' or '.join(map(repr, classes))}. Rename it to one.")
    return (exact or classes)[0]


def _composed(name: str) -> str:
    return unicodedata.normalize("NFC", name)
