"""Sentences and tables as plain text, before a terminal, a page or a file gives them a form."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from search.analysis.verdict import Estimate

TEXT_COLUMNS = {"", "study", "method", "recipe", "settings", "against", "names", "class", "path"}
TEXT_COLUMNS |= {"worker", "device", "job", "ending", "reason", "label", "check", "result"}


@dataclass(frozen=True)
class Grid:
    headers: Sequence[str]
    rows: list[Sequence[str]] = field(default_factory=list)


Block = str | Grid


def percent(value: float | None) -> str:
    return "–" if value is None else f"{value:.1f}"


def with_interval(estimate: Estimate | None) -> str:
    if estimate is None or estimate.interval is None:
        return percent(estimate.mean if estimate else None)
    return f"{estimate.mean:.1f} ± {estimate.interval[1] - estimate.mean:.1f}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "–"
    for unit, size in (("h", 3600), ("min", 60)):
        if seconds >= 1.5 * size:
            return f"{seconds / size:.1f} {unit}"
    return f"{seconds:.2g} s"


def as_cell(value: object) -> object:
    """For CSV: a spreadsheet would run text that starts like a formula."""
    is_formula = isinstance(value, str) and value.lstrip(" ").startswith(
        ("=", "+", "-", "@", "\t", "\r")
    )
    return f"'{value}" if is_formula else value
