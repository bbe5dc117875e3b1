"""The one comparison of a search or a benchmark. The verdict and every table are views of it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import get_args

from search.records import Estimate
from search.results import selection
from search.results.candidate import Candidate
from search.results.history import History
from search.results.intervals import Interval, estimate, paired_intervals
from search.results.row import Aside
from spaces.errors import require_known
from spaces.experiment import Split
from storage.database import Database


@dataclass(frozen=True)
class Gain:
    """One candidate's metric minus another's, paired by seed and by image."""

    split: Split
    over_seeds: Estimate
    over_both: Interval | None  # seeds and images; None where the runs kept no answers by image
    over_images: Interval | None

    @property
    def interval(self) -> Interval | None:
        return self.over_both or self.over_seeds.interval

    @property
    def is_too_close(self) -> bool:
        return self.interval is None or self.interval[0] <= 0 <= self.interval[1]


@dataclass(frozen=True)
class Comparison:
    db: Database
    candidates: list[Candidate]  # a search's winner comes first

    def gain(self, ours: Candidate, theirs: Candidate, metric: str | None = None) -> Gain | None:
        """Compare on the test set, or on validation if the test set has no new classes.

        The metric is the objective, or another that can be one, or `aacc` or `gacc`. Return None
        if the two have it for no seed in common.
        """
        study = ours.history.definition
        split: Split = "test" if study.objective in ours.metrics else "validation"
        metric = metric or study.objective
        our_values, their_values = ours.values(split, metric), theirs.values(split, metric)
        seeds = [seed for seed in our_values if seed in their_values]
        if not seeds:
            return None
        gains = [our_values[seed] - their_values[seed] for seed in seeds]
        our_jobs, their_jobs = ours.session_jobs(split), theirs.session_jobs(split)
        pairs = [(our_jobs[s], their_jobs[s]) for s in seeds if s in our_jobs and s in their_jobs]
        if not pairs:
            return Gain(split, estimate(gains), None, None)
        if split == "validation" and len(study.fingerprints()) > 1:
            pairs = pairs[:1]  # each seed has other validation images
        intervals = paired_intervals(self.db, study.experiment, metric, gains, pairs)
        return Gain(split, estimate(gains), *intervals)

    def find(self, name: str) -> list[Candidate]:
        """Find one row by its name, or a method's rows at every budget. `winner` is a search's."""
        found = [row for row in self.candidates if row.name == name]
        found = found or [row for row in self.candidates if row.label.partition(": ")[0] == name]
        if not found:
            require_known("row", name, [row.name for row in self.candidates])
        return found


def compare(db: Database, history: History) -> Comparison:
    """Gather the candidates. A study that scores nothing on the test set has none."""
    chosen_by = {scored.recipe: scored for scored in reversed(selection.validated(history))}
    rows = [row for row in history.rows if row.role not in get_args(Aside)]
    has_budgets = len({row.epochs for row in rows}) > 1
    return Comparison(
        db, [Candidate(history, r, chosen_by.get(r.recipe), has_budgets) for r in rows]
    )


def best_on_validation(candidates: Iterable[Candidate]) -> Candidate | None:
    """Pick the best, preferring candidates that keep the limit and that no failure flatters."""
    validated = [c for c in candidates if c.validation is not None]
    return max(
        validated,
        key=lambda c: (c.keeps_limit, not c.is_flattered, c.validation or 0),
        default=None,
    )
