"""What stands in for trials where a study has none of its own: its finalists, or its rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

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
from storage.studies import Json


@dataclass(frozen=True)
class Overview:
    rows: Sequence[Candidate] = ()
    trials: Sequence[FrozenTrial] = ()  # one for each row, valued by its mean on validation
    chosen: int | None = None  # the number of the one that the study picks


def overview(results: StudyResults) -> Overview:
    """Show a benchmark's rows, or a search's finalists, as trials."""
    rows = results.comparison.candidates
    if results.is_benchmark:
        states = {row: _state(row, results.is_open) for row in rows}
        chosen = best_on_validation(row for row in rows if states[row] == TrialState.COMPLETE)
    else:
        history, winner = results.history, rows[0].recipe if rows else None
        rows = [Candidate.of_finalist(history, scored) for scored in _finalists(history)]
        states = dict.fromkeys(rows, TrialState.COMPLETE)
        chosen = max(rows, key=lambda row: row.recipe == winner, default=None)
    distributions: dict[str, BaseDistribution] = {
        name: CategoricalDistribution(list(dict.fromkeys(_params(row)[name] for row in rows)))
        for name in (_params(rows[0]) if rows else ())
    }
    trials = [_trial(number, row, states[row], distributions) for number, row in enumerate(rows)]
    return Overview(rows, trials, rows.index(chosen) if chosen else None)


def _state(row: Candidate, is_open: bool) -> TrialState:
    """Finish no row that can still change, since the pages never fetch a finished trial again."""
    done = sum(bool(outcome.is_whole and outcome.validation_metrics) for outcome in row.outcomes)
    if is_open and done != len(row.row.runs):
        return TrialState.RUNNING if row.outcomes else TrialState.WAITING
    return TrialState.FAIL if row.validation is None else TrialState.COMPLETE


def _finalists(history: History) -> list[selection.Scored]:
    """List them best first, and then the best with a head. Halving's are its last rung."""

    def is_over(purpose: Purpose) -> bool:
        return all(map(history.has_finished, history.stages(purpose)))

    if not history.stages(Purpose.CONFIRMATION):
        return selection.ranked(history, history.competing()) if history.is_settled() else []
    if not is_over(Purpose.CONFIRMATION):
        return []
    return selection.validated(history) if is_over(Purpose.HEADS) else selection.confirmed(history)


def _params(row: Candidate) -> Params:
    return {"method": row.recipe.method, **({"epochs": row.epochs} if row.shows_budget else {})}


def _means(metrics: Mapping[str, Estimate], prefix: str) -> Json:
    """Leave out the sessions, of which there may be dozens."""
    kept = (name for name in metrics if not name.startswith("acc_s"))
    return {prefix + name: round(metrics[name].mean, 2) for name in kept}


def _trial(
    number: int, row: Candidate, state: TrialState, distributions: dict[str, BaseDistribution]
) -> FrozenTrial:
    tested = [job for outcome in row.outcomes for job in outcome.jobs.values()]
    jobs = row.chosen_by.jobs if row.chosen_by else tested
    seconds = (time for job in jobs for time in (job.started_at, job.finished_at) if time)
    times = [datetime.fromtimestamp(time, UTC) for time in seconds]
    validation, test = _means(row.validation_metrics, "validation "), _means(row.metrics, "test ")
    return FrozenTrial(
        number=number,
        trial_id=number,
        state=state,
        value=round(row.validation or 0, 2) if state == TrialState.COMPLETE else None,
        datetime_start=min(times, default=None),
        datetime_complete=max(times, default=None) if state.is_finished() else None,
        params=_params(row),
        distributions=distributions,
        user_attrs={"recipe": row.name, **validation, "settings": row.recipe.params, **test},
        system_attrs={},
        intermediate_values={},
    )
