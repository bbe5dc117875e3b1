"""Trials in forms that optuna-dashboard can plot. They are made on reading, and never stored."""

from collections import Counter
from collections.abc import Mapping, Sequence
from copy import copy
from itertools import chain

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.importance import MeanDecreaseImpurityImportanceEvaluator, get_param_importances
from optuna.trial import FrozenTrial, TrialState

from storage.studies import Json

AT_THE_FRONT = ("recipe", "base_acc", "inc_acc")


def groups_of(params: Mapping[str, object]) -> list[str]:
    """Name what gives a trial settings that other trials lack: its techniques and its solver."""
    techniques = dict.fromkeys(key.partition(".")[0] for key in params if "." in key)
    return [*techniques, *([f"solver={params['solver']}"] if "solver" in params else [])]


def groups_among(trials: Sequence[Mapping[str, object]]) -> list[str]:
    """List the groups that have enough trials to plot, and are not the whole study."""
    sizes = Counter(group for params in trials for group in groups_of(params))
    return [group for group, size in sizes.items() if 1 < size < len(trials)]


def plottable(trials: Sequence[FrozenTrial]) -> list[FrozenTrial]:
    """Keep the parameters that all have and that vary. Any other would leave a plot blank."""
    # A contour plot of equal scores crashes the dashboard's whole page.
    is_flat = len({trial.value for trial in trials} - {None}) == 1
    shared = {
        name: _covering([trial.distributions[name] for trial in trials])
        for name in (trials[0].params if trials and not is_flat else ())
        if all(name in trial.params for trial in trials)
        and len({trial.params[name] for trial in trials}) > 1
    }
    kept = [copy(trial) for trial in trials]
    for trial in kept:
        trial.params, trial.distributions = {name: trial.params[name] for name in shared}, shared
    return kept


def with_scores_first(trial: FrozenTrial) -> FrozenTrial:
    shown, attributes = copy(trial), trial.user_attrs
    shown.user_attrs = {k: attributes[k] for k in AT_THE_FRONT if k in attributes} | attributes
    return shown


def importances(trials: Sequence[FrozenTrial]) -> list[Json]:
    """Share the scores' variance among the parameters that all complete trials have.

    The dashboard's own measure looks only at the top tenth of the trials, which here is one or two.
    """
    complete = plottable([trial for trial in trials if trial.state == TrialState.COMPLETE])
    if not (complete and complete[0].params):
        return []
    storage = optuna.storages.InMemoryStorage()
    storage.create_new_study([optuna.study.StudyDirection.MAXIMIZE], "view")
    study = optuna.load_study(study_name="view", storage=storage)
    study.add_trials(complete)
    shares = get_param_importances(study, evaluator=MeanDecreaseImpurityImportanceEvaluator(seed=0))
    kinds = {name: type(span).__name__ for name, span in complete[0].distributions.items()}
    return [{"name": n, "importance": s, "distribution": kinds[n]} for n, s in shares.items()]


def _covering(spans: Sequence[BaseDistribution]) -> BaseDistribution:
    """Join one parameter's distributions, which differ where a study has grown."""
    if numeric := [span for span in spans if isinstance(span, FloatDistribution | IntDistribution)]:
        low, high = min(span.low for span in numeric), max(span.high for span in numeric)
        if all(isinstance(span, IntDistribution) for span in numeric):
            return IntDistribution(int(low), int(high))
        return FloatDistribution(low, high, log=all(span.log for span in numeric))
    choices = (span.choices for span in spans if isinstance(span, CategoricalDistribution))
    return CategoricalDistribution(list(dict.fromkeys(chain.from_iterable(choices))))
