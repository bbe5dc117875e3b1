"""Trials in forms that optuna-dashboard can plot. They are made on reading, and never stored."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from copy import copy
from itertools import chain

from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import FrozenTrial

AT_THE_FRONT = ("recipe", "base_acc", "inc_acc")
NOT_A_SCORE = "retry_of"


def groups_of(params: Mapping[str, object]) -> list[str]:
    """Name what gives a trial settings that other trials lack: its techniques and its solver."""
    techniques = dict.fromkeys(key.partition(".")[0] for key in params if "." in key)
    return [*techniques, *([f"solver={params['solver']}"] if "solver" in params else [])]


def groups_among(trials: Sequence[Mapping[str, object]]) -> list[str]:
    """List the groups that have enough trials to plot, and are not the whole study."""
    sizes = Counter(group for params in trials for group in groups_of(params))
    return [group for group, size in sizes.items() if 1 < size < len(trials)]


def plotted_settings(trials: Sequence[FrozenTrial]) -> dict[str, BaseDistribution]:
    """Find the settings that all trials have and that vary. Any other would leave a plot blank."""
    # A contour plot of equal scores crashes the dashboard's whole page.
    is_flat = len({trial.value for trial in trials} - {None}) == 1
    return {
        name: trials[0].distributions[name]
        for name in sorted(trials[0].params if trials and not is_flat else ())
        if all(name in trial.params for trial in trials)
        and len({trial.params[name] for trial in trials}) > 1
    }


def on_common_axes(trials: Sequence[FrozenTrial]) -> list[FrozenTrial]:
    """Give each setting one distribution in all trials."""
    spans = defaultdict(list)
    for trial in trials:
        for name, span in trial.distributions.items():
            spans[name].append(span)
    covering = {name: _covering(each) for name, each in spans.items()}
    copies = [copy(trial) for trial in trials]
    for trial in copies:
        trial.distributions = {name: covering[name] for name in trial.params}
    return copies


def labelled(trial: FrozenTrial) -> FrozenTrial:
    """Say that its scores are of validation, and which time zone its times are in."""
    shown, stored = copy(trial), trial.user_attrs
    ordered = {key: stored[key] for key in AT_THE_FRONT if key in stored} | stored
    shown.user_attrs = {
        key if isinstance(value, str) or key == NOT_A_SCORE else f"validation {key}": value
        for key, value in ordered.items()
    }
    shown.datetime_start = trial.datetime_start and trial.datetime_start.astimezone()
    shown.datetime_complete = trial.datetime_complete and trial.datetime_complete.astimezone()
    return shown


def _covering(spans: Sequence[BaseDistribution]) -> BaseDistribution:
    """Join one parameter's distributions, which differ where a study has grown."""
    if numeric := [span for span in spans if isinstance(span, FloatDistribution | IntDistribution)]:
        low, high = min(span.low for span in numeric), max(span.high for span in numeric)
        if all(isinstance(span, IntDistribution) for span in numeric):
            return IntDistribution(int(low), int(high))
        return FloatDistribution(low, high, log=all(span.log for span in numeric))
    choices = (span.choices for span in spans if isinstance(span, CategoricalDistribution))
    return CategoricalDistribution(list(dict.fromkeys(chain.from_iterable(choices))))
