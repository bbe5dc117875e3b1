"""Check the decision rule that a fit is asked for."""

from collections.abc import Sequence

from search.requests.base import as_list
from search.requests.fit import FitRequest
from spaces.errors import InputError, guess
from spaces.fit import DEFAULT_RECALL
from trainers.data.class_names import merged_by_name


def asked_rule(request: FitRequest) -> dict[str, object]:
    """Return these fields of a fit's order."""
    positive, recall = sorted(map(str, as_list(request.positive or ()))), request.recall
    if not positive and (recall, request.positive) != (None, None):
        raise InputError("A recall needs --positive with the classes that must be caught.")
    if recall is not None and not 1 < recall < 100:
        raise InputError(
            f"--recall cannot be {recall:g}: give a percentage above 1 and below 100, such as 95."
        )
    return {"positive": positive, "recall": recall or (DEFAULT_RECALL if positive else None)}


def positive_labels(asked: Sequence[str], class_names: Sequence[str]) -> tuple[int, ...]:
    names = merged_by_name({name: [] for name in asked}, class_names)
    for name in names:
        if name not in class_names:
            raise InputError(
                f"--positive names {name!r}, and there is no such class.{guess(name, class_names)} "
                f"The classes are: {', '.join(class_names)}."
            )
    if len(names) == len(class_names):
        raise InputError("--positive names every class. Leave out those that need no alarm.")
    return tuple(sorted(map(class_names.index, names)))
