"""The one comparison of a search or a benchmark. The verdict and every table are views of it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from search.analysis import selection
from search.analysis.candidate import Candidate
from search.analysis.history import History
from search.analysis.intervals import Interval, estimate, may_be_zero, over_images
from search.analysis.selection import Scored
from search.analysis.stage import Purpose
from search.records import Estimate, Role
from spaces.benchmark import BenchmarkDefinition
from spaces.experiment import Split
from spaces.recipe import PAPER, STANDARD, Recipe
from spaces.study import SearchDefinition
from storage.database import Database


@dataclass(frozen=True)
class Gain:
    """One candidate's objective minus another's, paired by seed and by image."""

    split: Split
    over_seeds: Estimate
    over_images: Interval | None

    @property
    def is_too_close(self) -> bool:
        by_images = self.over_images is not None and may_be_zero(self.over_images)
        return by_images or may_be_zero(self.over_seeds.interval)


@dataclass(frozen=True)
class Comparison:
    history: History
    candidates: list[Candidate]  # a search's winner comes first

    def labelled(self) -> dict[str, Candidate]:
        if len({candidate.epochs for candidate in self.candidates}) > 1:
            return {f"{c.label}, {c.epochs} epochs": c for c in self.candidates}
        return {candidate.label: candidate for candidate in self.candidates}

    def label(self, candidate: Candidate) -> str:
        return next(label for label, own in self.labelled().items() if own is candidate)

    def gain(self, db: Database, ours: Candidate, theirs: Candidate) -> Gain | None:
        """Compare on the test set, or on validation if the test set has no new classes.

        Return None if the two have no seed in common.
        """
        study = self.history.definition
        split: Split = "test" if study.objective in ours.metrics else "validation"
        if not (over_seeds := gain_over_seeds(ours, theirs, split)):
            return None
        own, other = ours.last_jobs(split), theirs.last_jobs(split)
        pairs = [(own[seed], other[seed]) for seed in own if seed in other]
        if split == "validation" and len(study.fingerprints()) > 1:
            pairs = pairs[:1]  # each seed has validation images of its own
        return Gain(split, over_seeds, over_images(db, study, pairs) if pairs else None)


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


def gain_over_seeds(ours: Candidate, theirs: Candidate, split: Split) -> Estimate | None:
    own, other = ours.values(split), theirs.values(split)
    gains = [own[seed] - other[seed] for seed in own if seed in other]
    return estimate(gains) if gains else None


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
