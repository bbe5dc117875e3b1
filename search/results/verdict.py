"""The conclusion of `--taxonomy all`: its comparison, stored once so that it never shifts."""

from typing import get_args

from pydantic import TypeAdapter

from search.records import Difference, Estimate, Role, ScoredRecipe, Verdict, VerdictRow
from search.results import selection
from search.results.candidate import Candidate
from search.results.comparison import Comparison
from spaces.errors import reading_stored_json
from storage.studies import Json


def reach_verdict(comparison: Comparison) -> Verdict | None:
    """Return None unless a search has chosen a winner. Test scores choose nothing here."""
    if not (comparison.candidates and comparison.candidates[0].row.role):
        return None
    winner = comparison.candidates[0]
    history = winner.history
    by_role = {candidate.row.role: candidate for candidate in comparison.candidates}
    rows = [(role, by_role[role]) for role in get_args(Role) if role in by_role]
    sessions = range(len(history.definition.experiment.task_sizes))
    ablation = [Candidate(history, row) for row in history.rows if row.role == "ablation"]
    validated = selection.best_first(selection.validated(history))
    finalists = [Candidate.of_finalist(history, scored) for scored in validated]
    # The gain over no search is there even when it is nothing, as that is the winner.
    rivals = [(role, row) for role, row in rows if row is not winner or role == "no-search"]
    differences = (_difference(comparison, role, row) for role, row in rivals)
    lead = comparison.gain(finalists[0], finalists[1]) if finalists[1:] else None
    return Verdict(
        winner=next(role for role, row in rows if row is winner),
        left_out=0,
        contenders=tuple(
            VerdictRow(
                **vars(_scored(row, row.metrics_of_session(sessions[-1]))),
                role=role,
                trials=row.trials,
                validation=row.validation,
            )
            for role, row in rows
        ),
        differences=tuple(filter(None, differences)),
        sessions=tuple(map(winner.metrics_of_session, sessions)),
        over_sessions={n: winner.metrics[n] for n in ("aacc", "gacc") if n in winner.metrics},
        ablation=tuple(_scored(row, row.metrics_of_session(sessions[-1])) for row in ablation),
        finalists=tuple(_scored(row, row.validation_metrics) for row in finalists),
        lead=lead.over_seeds if lead else None,
        lead_interval=lead.over_both if lead else None,
    )


def parse_verdict(stored: Json) -> Verdict:
    with reading_stored_json():
        return TypeAdapter(Verdict).validate_python(stored)


def _scored(candidate: Candidate, metrics: dict[str, Estimate]) -> ScoredRecipe:
    recipe = candidate.recipe
    return ScoredRecipe(method=recipe.method, params=recipe.params, metrics=metrics)


def _difference(comparison: Comparison, role: Role, rival: Candidate) -> Difference | None:
    gain = comparison.gain(comparison.candidates[0], rival)
    if not (gain and gain.split == "test" and gain.over_images):
        return None
    return Difference(
        against=role,
        over_seeds=gain.over_seeds,
        over_images=gain.over_images,
        too_close=gain.is_too_close,
        interval=gain.interval,
    )
