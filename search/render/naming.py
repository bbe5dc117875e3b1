"""What a report calls its rows, and in which order it lists them."""

from collections import Counter
from collections.abc import Mapping

from search.results.candidate import Candidate
from search.results.comparison import Comparison
from spaces.errors import InputError, require_known


def find_rows(comparison: Comparison, name: str) -> list[Candidate]:
    """Find one row by its label, or a method's rows at every budget. `winner` is a search's."""
    rows = comparison.labelled()
    if not rows:
        raise InputError(
            f"{comparison.history.root.name!r} has no rows to name. A benchmark has them, and so "
            "does an all search once it has a winner."
        )
    if name in rows:
        return [rows[name]]
    if not (found := [row for row in rows.values() if row.label.partition(": ")[0] == name]):
        require_known("row", name, rows)
    return found


def shown_rows(comparison: Comparison, asked: Mapping[str, str]) -> dict[str, Candidate]:
    """Return every row by its label in the report. The asked ones come first, in their order."""
    labels: dict[Candidate, str] = {}
    for name, text in asked.items():
        for row in find_rows(comparison, name):
            usual = comparison.label(row)
            if row in labels:
                raise InputError(f"--row names {usual!r} twice.")
            budget = "" if name == usual else usual.removeprefix(row.label)
            labels[row] = usual if text == name else text + budget
    labels |= {row: usual for usual, row in comparison.labelled().items() if row not in labels}
    for label, count in Counter(labels.values()).items():
        if count > 1:
            raise InputError(f"--row gives {count} rows the label {label!r}.")
    return {label: row for row, label in labels.items()}
