"""What stands in for trials where a study has none of its own: its finalists, or its rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.trial import FrozenTrial, TrialState

from search.records import Estimate
from search.results import selection
from search.results.candidate import Candidate
from search.results.comparison import best_on_validation
from search.results.history import History
from search.results.results import StudyResults
from spaces.settings import Params
from spaces.stage import Purpose
from storage.studies import JobRow, Json


@dataclass(frozen=True)
class Overview:
    trials: Sequence[FrozenTrial] = ()  # each is valued by its mean on validation
    chosen: int | None = None  # the number of the one that the study picks


def overview(results: StudyResults) -> Overview:
    """The pages never fetch a finished trial again, so none is finished while it can change."""
    return _of_benchmark(results) if results.is_benchmark else _of_search(results)


def _of_benchmark(results: StudyResults) -> Overview:
    rows = results.comparison.candidates
    params: list[Params] = [{"method": row.recipe.method} for row in rows]
    if len({row.epochs for row in rows}) > 1:
        params = [own | {"epochs": row.epochs} for own, row in zip(params, rows, strict=True)]
    trials, complete = [], []
    for number, row in enumerate(rows):
        state = TrialState.FAIL if row.validation is None else TrialState.COMPLETE
        if results.is_open and not _is_done(row):
            state = TrialState.RUNNING if row.outcomes else TrialState.WAITING
        complete += [row] if state == TrialState.COMPLETE else []
        jobs = [job for outcome in row.outcomes for job in outcome.jobs.values()]
        shown = _described(results.comparison.label(row), row) | _means(row.metrics, "test ")
        value = row.validation if state == TrialState.COMPLETE else None
        trials.append(_trial(number, params, state, value, jobs, shown))
    best = best_on_validation(complete)
    return Overview(trials, rows.index(best) if best else None)


def _is_done(row: Candidate) -> bool:
    return len(row.row.seeds) == sum(
        bool(o.is_whole and o.validation_metrics) for o in row.outcomes
    )


def _of_search(results: StudyResults) -> Overview:
    history, finalists = results.history, _finalists(results.history)
    params: list[Params] = [{"method": own.recipe.method} for own in finalists]
    trials = []
    for number, own in enumerate(finalists):
        method = own.recipe.method
        row = Candidate.of_finalist(history, own)
        shown = _described(method, row)
        trials.append(_trial(number, params, TrialState.COMPLETE, own.value, own.jobs, shown))
    recipes = [own.recipe for own in finalists]
    for winner in results.comparison.candidates[:1]:
        if winner.recipe in recipes:
            return Overview(trials, recipes.index(winner.recipe))
    return Overview(trials, 0 if trials else None)


def _finalists(history: History) -> list[selection.Scored]:
    """List them best first, and then the best with a head. Halving's are its last rung."""

    def is_over(purpose: Purpose) -> bool:
        return all(map(history.has_finished, history.stages(purpose)))

    if not history.stages(Purpose.CONFIRMATION):
        return selection.ranked(history, history.competing()) if history.is_settled() else []
    if not is_over(Purpose.CONFIRMATION):
        return []
    with_head = selection.best_head(history) if is_over(Purpose.HEADS) else None
    return [*selection.confirmed(history), *filter(None, [with_head])]


def _described(label: str, row: Candidate) -> Json:
    return {"recipe": label} | _means(row.validation_metrics) | {"settings": row.recipe.params}


def _means(metrics: Mapping[str, Estimate], prefix: str = "") -> Json:
    """Leave out the sessions, of which there may be dozens."""
    kept = (name for name in metrics if not name.startswith("acc_s"))
    return {prefix + name: round(metrics[name].mean, 2) for name in kept}


def _trial(
    number: int,
    params: Sequence[Params],
    state: TrialState,
    value: float | None,
    jobs: Sequence[JobRow],
    attributes: Json,
) -> FrozenTrial:
    distributions: dict[str, BaseDistribution] = {
        name: CategoricalDistribution([*dict.fromkeys(own[name] for own in params)])
        for name in params[number]
    }
    times = [datetime.fromtimestamp(t) for j in jobs for t in (j.started_at, j.finished_at) if t]
    return FrozenTrial(
        number=number,
        trial_id=number,
        state=state,
        value=None if value is None else round(value, 2),
        datetime_start=min(times, default=None),
        datetime_complete=max(times, default=None) if state.is_finished() else None,
        params=dict(params[number]),
        distributions=distributions,
        user_attrs=attributes,
        system_attrs={},
        intermediate_values={},
    )
