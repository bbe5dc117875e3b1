"""Numbers and short phrases as people read them, in a sentence or in a table's cell."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta

from search.records import Accuracy, Estimate
from search.render.table import Cell, Number, Table
from spaces.experiment import MAX_SPARE, NAME_PRIOR_NOTE, Experiment
from spaces.heads import turned_views_in
from spaces.ranges import spelled
from spaces.settings import Params
from spaces.study import StudyDefinition
from spaces.variation import Variation
from trainers.runtime.results import HeadScore

ACCURACIES = {"acc_last": "overall", "base_acc": "base", "inc_acc": "new"}
SUMMARY = {"base_acc": "base", "inc_acc": "new", "aacc": "aAcc", "gacc": "gAcc"}
DROP = "pd"  # the first session's accuracy minus the last's
BREAKS = re.compile(r"\s+|(?<=[+,=/[])|(?<=[a-z][-._])")  # where a long name may wrap
MEANINGS = {  # of each objective
    "gacc_last": "generalised accuracy after the last session, which gives new classes more weight",
    "acc_last": "overall accuracy after the last session",
    "base_acc": "accuracy on the base classes after the last session",
    "inc_acc": "accuracy on the new classes after the last session",
    "harmonic": "the harmonic mean of base and new accuracy after the last session",
}
CLASSES_LISTED = 12
UNKNOWN = Number("–")
ROUNDING = 1e-9


def number(value: float | None, form: str = "") -> Number:
    if value is None:
        return UNKNOWN
    text = format(value, form)
    return Number(text, text.lstrip("+"))


def percent(value: float | None) -> Number:
    return number(value, ".1f")


def with_interval(estimate: Estimate | None, lowest: float = 0) -> Number:
    """Write a percentage. Its interval is given by its ends where it reaches `lowest` or 100."""
    if estimate is None:
        return UNKNOWN
    mean, (low, high) = percent(estimate.mean), estimate.interval or (0, 0)
    if high - low < ROUNDING:  # identical runs say nothing about how sure the number is
        return mean
    if low <= lowest or high >= 100:
        start, end = f"{max(lowest, low):.1f}", f"{min(100, high):.1f}"
        return replace(mean, text=f"{mean} ({start}–{end})", low=start, high=end)
    half_width = f"{max(0.1, high - estimate.mean):.1f}"
    return replace(mean, text=f"{mean} ± {half_width}", half_width=half_width)


def span(interval: tuple[float, float]) -> Number:
    """Write the interval of a difference, in points."""
    low, high = number(max(-100, interval[0]), "+.1f"), number(min(100, interval[1]), "+.1f")
    return Number(f"{low} to {high}", low=low.value, high=high.value)


def duration(seconds: float | None) -> Number:
    if seconds is None:
        return UNKNOWN
    for unit, size in (("h", 3600), ("min", 60)):
        if seconds >= 1.5 * size:
            return Number(f"{seconds / size:.1f} {unit}", f"{seconds:.3f}")
    return Number(f"{seconds:.2g} s", f"{seconds:.3f}")


def clock(seconds: float) -> Number:
    return Number(str(timedelta(seconds=round(seconds))))


def scores_table(
    header: str,
    rows: Iterable[tuple[str, Mapping[str, Estimate]]],
    columns: Iterable[tuple[str, str]],
    caption: str,
) -> Table:
    """Tabulate named rows of metrics. Each column is a metric with its header."""
    metrics, headers = zip(*columns, strict=True)
    shown = [(name, [scores.get(metric) for metric in metrics]) for name, scores in rows]
    lowest = [-100 if metric == DROP else 0 for metric in metrics]
    cells: list[list[Cell]] = [[name, *map(with_interval, s, lowest)] for name, s in shown]
    caption += coverage(score for _, scores in shown for score in scores)
    return Table([header, *headers], cells, caption)


def coverage(estimates: Iterable[Estimate | None]) -> str:
    """Return a caption's sentence on what its intervals cover."""
    known = [estimate for estimate in estimates if estimate and estimate.interval]
    if not known:
        return ""
    if not any(estimate.is_crossed for estimate in known):
        seeds = sorted({estimate.seeds for estimate in known})
        return f" ± is a 95% interval over {' or '.join(map(str, seeds))} seeds."
    most = max((estimate.axes for estimate in known), key=len)
    are_alike = all(estimate.axes == most for estimate in known)
    exception = "" if are_alike else ", as far as a row's finished runs vary them"
    return f" Intervals cover {with_and(most)}{exception}."


def runs_noun(study: StudyDefinition) -> str:
    """Return the word for what a row's means are over."""
    return "runs" if study.repeats() else "seeds"


def spelled_variation(params: Params) -> str:
    """Spell what sets a trial or a row apart, and its method's name does not tell."""
    base_only = {"base_only": True} if params.get("base_only") else {}
    changes = Variation.from_params(params).to_params() | turned_views_in(params) | base_only
    return spelled_settings(changes)


def distinct_names(recipes: Sequence[tuple[str, Params]]) -> list[str]:
    """Name each recipe. Those that would share a name get the settings in which they differ."""
    names = [f"{name} {spelled_variation(params)}".strip() for name, params in recipes]
    settings = [params for _, params in recipes]
    distinct = []
    for name, params in zip(names, settings, strict=True):
        alike = [theirs for other, theirs in zip(names, settings, strict=True) if other == name]
        differing = {k: v for k, v in params.items() if any(each.get(k) != v for each in alike)}
        distinct.append(f"{name} {spelled_settings(differing)}".strip())
    return distinct


def spelled_settings(params: Params) -> str:
    return " ".join(f"{key}={spelled(value)}" for key, value in params.items())


def with_and(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def some_of(names: Sequence[str], most: int) -> str:
    more = len(names) - most
    return ", ".join(names[:most]) + (f" and {more} more" if more > 0 else "")


def ranged(share: Accuracy) -> str:
    return f"{share.value:.1f}% ({share.low:.1f} to {share.high:.1f})"


def as_size(size: float) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{math.ceil(size / 1e6)} MB"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def describe_head(chosen: HeadScore) -> str:
    return f"({chosen.head} head, offset {chosen.offset:+.2f})"


def describe_workers(devices: Sequence[str]) -> str:
    return f"Workers: {', '.join(f'{n} on {device}' for device, n in Counter(devices).items())}."


def labels_note(experiment: Experiment, labels_per_class: Sequence[int] | None) -> str:
    """Say what was read of a new class beyond its shots: more images, or its name."""
    of_names = NAME_PRIOR_NOTE if experiment.name_prior else ""
    return f"{_spare_note(experiment, labels_per_class)} {of_names}".strip()


def _spare_note(experiment: Experiment, labels_per_class: Sequence[int] | None) -> str:
    if experiment.validation != "spare":
        return ""
    if labels_per_class is None:
        return (
            f"Spare validation uses the shots and up to {MAX_SPARE} more labelled images of each "
            "new class."
        )
    count = " to ".join(map(str, dict.fromkeys(labels_per_class)))
    return f"Spare validation uses {count} labelled images of each new class, shots included."


def experiment_note(experiment: Experiment, budgets: Sequence[int] = (), repeats: str = "") -> str:
    note = experiment.describe(budgets) + repeats
    if experiment.dataset == "digits":
        note += " This is a demo on 8×8 handwritten digits. Give --dataset for your own images."
    return note
