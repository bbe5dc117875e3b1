"""The one comparison of a search or a benchmark. The verdict and every table are views of it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from search.records import Estimate, Role
from search.results import selection
from search.results.candidate import Candidate
from search.results.history import History
from search.results.intervals import Interval, estimate, may_be_zero, over_seeds_and_images
from search.results.selection import Scored
from search.results.stage import Purpose
from spaces.benchmark import BenchmarkDefinition
from spaces.experiment import Split, spelled_epochs
from spaces.recipe import PAPER, STANDARD, Recipe
from spaces.study import SearchDefinition
from storage.database import Database


@dataclass(frozen=True)
class Gain:
    """One candidate's metric minus another's, paired by seed and by image."""

    split: Split
    over_seeds: Estimate
    over_both: Interval | None  # seeds and images; None where the runs kept no answers by image

    @property
    def interval(self) -> Interval | None:
        return self.over_both or self.over_seeds.interval

    @property
    def is_too_close(self) -> bool:
        return may_be_zero(self.interval)


@dataclass(frozen=True)
class Comparison:
    history: History
    candidates: list[Candidate]  # a search's winner comes first

    def labelled(self) -> dict[str, Candidate]:
        if len({candidate.epochs for candidate in self.candidates}) > 1:
            return {f"{c.label}, {spelled_epochs(c.epochs)}": c for c in self.candidates}
        return {candidate.label: candidate for candidate in self.candidates}

    def label(self, candidate: Candidate) -> str:
        return next(label for label, own in self.labelled().items() if own is candidate)

    def gain(
        self, db: Database, ours: Candidate, theirs: Candidate, metric: str | None = None
    ) -> Gain | None:
        """Compare on the test set, or on validation if the test set has no new classes.

        The metric is the objective, or another that can be one, or `aacc` or `gacc`. Return None
        if the two have it for no seed in common.
        """
        study = self.history.definition
        split: Split = "test" if study.objective in ours.metrics else "validation"
        name = metric or study.objective
        own, other = ours.values(split, name), theirs.values(split, name)
        if not (gains := {seed: own[seed] - other[seed] for seed in own if seed in other}):
            return None
        our_jobs, their_jobs = ours.session_jobs(split), theirs.session_jobs(split)
        pairs = [(our_jobs[s], their_jobs[s]) for s in gains if s in our_jobs and s in their_jobs]
        if split == "validation" and len(study.fingerprints()) > 1:
            pairs = pairs[:1]  # each seed has validation images of its own
        values = [*gains.values()]
        both = over_seeds_and_images(db, study.experiment, name, values, pairs) if pairs else None
        return Gain(split, estimate(values), both)


def compare(history: History) -> Comparison:
    """Gather the candidates. A study that scores nothing on the test set has none."""
    study, candidates = history.definition, []
    if isinstance(study, BenchmarkDefinition):
        candidates = _of_benchmark(history, study)
    elif isinstance(study, SearchDefinition) and any(
        map(history.has, history.stages(Purpose.TEST))
    ):
        candidates = _of_search(history, study)
    return Comparison(history, candidates)


def best_on_validation(candidates: Iterable[Candidate]) -> Candidate | None:
    """Pick the best, preferring candidates that keep the limit and that no failure flatters."""
    validated = [c for c in candidates if c.validation is not None]
    return max(
        validated,
        key=lambda c: (c.keeps_limit, not c.is_flattered, c.validation or 0),
        default=None,
    )


def _of_benchmark(history: History, benchmark: BenchmarkDefinition) -> list[Candidate]:
    tunings = {stage.label: stage for stage in history.stages(Purpose.TUNING)}
    candidates = []
    for method in benchmark.methods:
        tuning = [tunings[method.label]] if method.label in tunings else []
        recipe = selection.best_recipe(history, history.listed(tuning), method.recipe())
        trials = method.trials or history.count_settings(tuning)
        for epochs in benchmark.budgets() if method.epochs is None else [method.epochs]:
            runs = [
                run for run in benchmark.runs_at(method.epochs) if run.experiment.epochs == epochs
            ]
            candidate = Candidate(history, method.label, recipe, runs, trials)
            if epochs or not recipe.needs_training() or candidate.outcomes:
                candidates.append(candidate)
    return sorted(candidates, key=lambda candidate: candidate.epochs)


def _of_search(history: History, study: SearchDefinition) -> list[Candidate]:
    if not (chosen := selection.select(history)):
        return []
    validated: Sequence[Scored] = [*chosen.finalists, *filter(None, [chosen.with_head])]

    def candidate(role: Role, label: str, recipe: Recipe, *tuned_by: Purpose) -> Candidate:
        trials = history.count_settings(history.stages(*tuned_by))
        own = next((scored for scored in validated if scored.recipe == recipe), None)
        jobs, metrics = (own.jobs, own.cross_fitted) if own else ((), None)
        return Candidate(history, label, recipe, study.test_runs, trials, role, jobs, metrics)

    def best(role: Role, label: str, own: Scored | None, *tuned_by: Purpose) -> list[Candidate]:
        label = "winner" if own and own.recipe == chosen.winner else label
        return (
            [candidate(role, f"{label}: {own.recipe.method}", own.recipe, *tuned_by)] if own else []
        )

    everything = (*selection.SEARCHING, Purpose.EXTENDED, Purpose.HEADS)
    searched = [
        *best("best-without-head", "best of the paper's space", chosen.plain, *selection.SEARCHING),
        *best("best-with-head", "best with a head", chosen.with_head, *everything),
        *best("best-extended", "best extended", chosen.extended, Purpose.EXTENDED),
    ]
    return [
        *sorted(searched, key=lambda candidate: candidate.recipe != chosen.winner),
        candidate("standard", STANDARD, chosen.standard),
        candidate("tuned-standard", f"{STANDARD}, tuned", chosen.tuned_standard, Purpose.CONTROL),
        candidate("paper", PAPER, chosen.paper),
    ]
