"""Sentences and tables as plain text, before a terminal, a page or a file gives them a form."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from search.records import Estimate
from spaces.experiment import Experiment

TEXT_COLUMNS = {"", "study", "method", "recipe", "settings", "against", "names", "class", "path"}
TEXT_COLUMNS |= {"worker", "device", "job", "ending", "reason", "label", "check", "result"}
TEXT_COLUMNS |= {"setting", "range", "meaning", "backbone", "training", "head", "taken for"}
ACCURACIES = {"acc_last": "overall", "base_acc": "base", "inc_acc": "new"}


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
