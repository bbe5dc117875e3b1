"""Warnings for a result that is called best, since an objective can hide lost base classes."""

from collections.abc import Iterator

from search.results.candidate import Candidate
from search.results.comparison import Comparison
from search.results.history import History
from spaces.recipe import STANDARD


def warnings(
    history: History, base_acc: float | None, usual: float | None, usual_of: str, keeps_limit: bool
) -> Iterator[str]:
    """Warn of a base accuracy far below the usual one, and of a --max-base-drop that none keeps."""
    if base_acc is not None and usual is not None and base_acc < usual / 2:
        yield (
            f"Warning: its base accuracy, {base_acc:.1f}%, is under half of the {usual:.1f}% of "
            f"{usual_of}. --max-base-drop sets a limit."
        )
    if not keeps_limit:
        yield (
            "Warning: none is shown to keep its base accuracy within "
            f"{history.definition.max_base_drop:g} points on validation. "
            "This is the best without that limit."
        )


def warnings_of_row(comparison: Comparison, row: Candidate) -> list[str]:
    """Compare a row with standard joint training, or without one with the row's base session."""
    usual, usual_of = row.mean("acc_s0"), "its own base session"
    for other in comparison.candidates:
        if (other.label, other.epochs) == (STANDARD, row.epochs) and other.outcomes:
            usual, usual_of = other.mean("base_acc"), "standard joint training"
    return list(warnings(row.history, row.mean("base_acc"), usual, usual_of, row.keeps_limit))
