"""Sentences and tables as plain text, before a terminal, a page or a file gives them a form."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from search.records import Difference, Estimate, Verdict
from spaces.experiment import Experiment

TEXT_COLUMNS = {"", "study", "method", "recipe", "settings", "against", "names", "class", "path"}
TEXT_COLUMNS |= {"worker", "device", "job", "ending", "reason", "label", "check", "result"}
TEXT_COLUMNS |= {"setting", "range", "meaning", "backbone", "training", "head", "taken for"}
ACCURACIES = {"acc_last": "overall", "base_acc": "base", "inc_acc": "new"}
ROUNDING = 1e-9


@dataclass(frozen=True)
class Grid:
    headers: Sequence[str]
    rows: list[Sequence[str]] = field(default_factory=list)


Block = str | Grid


def percent(value: float | None) -> str:
    return "–" if value is None else f"{value:.1f}"


def with_interval(estimate: Estimate | None) -> str:
    """Write a percentage. Its interval is given by its ends where it reaches 0 or 100."""
    if estimate is None or estimate.interval is None:
        return percent(estimate.mean if estimate else None)
    low, high = estimate.interval
    if high - low < ROUNDING:  # identical runs say nothing about how sure the number is
        return percent(estimate.mean)
    if low <= 0 or high >= 100:
        return f"{estimate.mean:.1f} ({max(0, low):.1f}–{min(100, high):.1f})"
    return f"{estimate.mean:.1f} ± {max(0.1, high - estimate.mean):.1f}"


def interval_parts(cell: str) -> tuple[str, str, str, str]:
    """Take what `with_interval` wrote apart: mean, half width, low and high, or empty text."""
    if ends := re.fullmatch(r"([\d.]+) \(([\d.]+)–([\d.]+)\)", cell):
        return ends[1], "", ends[2], ends[3]
    mean, _, half = cell.strip("–").partition(" ± ")
    return mean, half, "", ""


def span(interval: tuple[float, float] | None) -> str:
    """Write the interval of a difference, in points."""
    if interval is None:
        return "–"
    return f"{max(-100, interval[0]):+.1f} to {min(100, interval[1]):+.1f}"


def difference_cells(difference: Difference) -> list[str]:
    """Return a verdict's gain, its interval, and what follows from them."""
    gain = difference.over_seeds
    # An older verdict was decided by two intervals, and so by the one that holds both.
    ends = (*difference.over_images, *(gain.interval or ()))
    call = "better" if gain.mean > 0 else "worse"
    if gain.seeds == 1:
        call = f"{'ahead' if gain.mean > 0 else 'behind'} (seeds not varied)"
    return [
        f"{gain.mean:+.1f}",
        span(difference.interval or (min(ends), max(ends))),
        "too close to call" if difference.too_close else call,
    ]


def lead_sentence(verdict: Verdict) -> str | None:
    if not (lead := verdict.lead):
        return None
    interval = verdict.lead_interval or lead.interval
    text = f"The first finalist leads the second by {lead.mean:.1f}"
    text += f" (95%: {span(interval)})" if interval else ""
    text += ": too close to call." if interval is None or interval[0] <= 0 else "."
    return text + (" Seeds were not varied." if lead.seeds == 1 else "")


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "–"
    for unit, size in (("h", 3600), ("min", 60)):
        if seconds >= 1.5 * size:
            return f"{seconds / size:.1f} {unit}"
    return f"{seconds:.2g} s"


def as_size(size: float) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{math.ceil(size / 1e6)} MB"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def describe_workers(devices: Sequence[str]) -> str:
    return f"Workers: {', '.join(f'{n} on {device}' for device, n in Counter(devices).items())}."


def experiment_note(experiment: Experiment, budgets: Sequence[int] = ()) -> str:
    note = experiment.describe(budgets)
    if experiment.dataset == "digits":
        note += "\nThis is a demo on 8×8 handwritten digits. Give --dataset for your own images."
    return note


def as_cell(value: object) -> object:
    """Quote text that starts like a formula, since a spreadsheet would run it."""
    is_formula = isinstance(value, str) and value.lstrip(" ").startswith(
        ("=", "+", "-", "@", "\t", "\r")
    )
    return f"'{value}" if is_formula else value
