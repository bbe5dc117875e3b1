"""The one comparison of a search or a benchmark. The verdict and every table are views of it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import get_args

from search.records import Estimate
from search.results import selection
from search.results.candidate import Candidate
from search.results.history import History
from search.results.intervals import Interval, estimate, may_be_zero, over_seeds_and_images
from search.results.row import Aside
from spaces.experiment import Split, spelled_epochs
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
    chosen_by = {scored.recipe: scored for scored in reversed(selection.validated(history))}
    rows = (row for row in history.rows if row.role not in get_args(Aside))
    return Comparison(history, [Candidate(history, row, chosen_by.get(row.recipe)) for row in rows])


def best_on_validation(candidates: Iterable[Candidate]) -> Candidate | None:
    """Pick the best, preferring candidates that keep the limit and that no failure flatters."""
    validated = [c for c in candidates if c.validation is not None]
    return max(
        validated,
        key=lambda c: (c.keeps_limit, not c.is_flattered, c.validation or 0),
        default=None,
    )
