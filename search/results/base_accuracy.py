"""Warnings for a result that is called best, since an objective can hide lost base classes."""

from search.results.candidate import Candidate
from search.results.comparison import Comparison
from search.results.history import History
from spaces.recipe import STANDARD


def of_row(comparison: Comparison, row: Candidate) -> list[str]:
    """Compare a row with standard joint training, or without one with its own base session."""
    standard = (c for c in comparison.candidates if (c.label, c.epochs) == (STANDARD, row.epochs))
    usual = next(filter(None, (c.metrics.get("base_acc") for c in standard)), None)
    name = "standard joint training" if usual else "its own base session"
    own, usual = row.metrics.get("base_acc"), usual or row.metrics.get("acc_s0")
    lines = collapse(own.mean, usual.mean, name) if own and usual else []
    return [*lines, *broken_limit(comparison.history, row.keeps_limit)]


def collapse(own: float | None, usual: float | None, name: str) -> list[str]:
    if own is None or usual is None or own >= usual / 2:
        return []
    return [
        f"Warning: its base accuracy, {own:.1f}%, is under half of the {usual:.1f}% of {name}. "
        "--max-base-drop sets a limit."
    ]


def broken_limit(history: History, keeps_limit: bool) -> list[str]:
    if keeps_limit:
        return []
    return [
        "Warning: none is shown to keep its base accuracy within "
        f"{history.definition.max_base_drop:g} points on validation. "
        "This is the best without that limit."
    ]
