"""The one comparison of a search or a benchmark. The verdict and every table are views of it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import get_args

from search.records import Estimate
from search.results import selection
from search.results.candidate import Candidate
from search.results.history import History, validation_sets
from search.results.intervals import Interval, estimate, paired_intervals
from search.results.row import Aside
from spaces.errors import require_known
from spaces.experiment import Split
from storage.database import Database


@dataclass(frozen=True)
class Gain:
    """One candidate's metric minus another's, paired by run and by image."""

    split: Split
    over_seeds: Estimate  # and over class orders and shot draws, where it has several
    over_both: Interval | None  # runs and images; None where the runs kept no answers by image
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
        if the two have it for no run in common.
        """
        study = ours.history.definition
        split: Split = "test" if study.objective in ours.metrics else "validation"
        metric = metric or study.objective
        our_values, their_values = ours.values(split, metric), theirs.values(split, metric)
        gains = {r: our_values[r] - their_values[r] for r in our_values if r in their_values}
        if not gains:
            return None
        our_jobs, their_jobs = ours.session_jobs(split), theirs.session_jobs(split)
        pairs = {
            r: (our_jobs[r], their_jobs[r]) for r in gains if r in our_jobs and r in their_jobs
        }
        if not pairs:
            return Gain(split, estimate(gains), None, None)
        # Runs with rehearsals of their own have the luck of the stand-ins in their spread.
        draws = {jobs[max(jobs)].spec["experiment"]["rehearsal_draw"] for jobs, _ in pairs.values()}
        shares_stand_ins = study.experiment.rehearses(split) and len(draws) == 1
        if split == "validation":
            sets = {run: validation_sets(jobs.values()) for run, (jobs, _) in pairs.items()}
            first = next(iter(sets.values()))
            pairs = {run: pair for run, pair in pairs.items() if sets[run] == first}
        intervals = paired_intervals(
            self.db, study.experiment, metric, gains, pairs, shares_stand_ins
        )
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
    return max(validated, key=_merit, default=None)


def _merit(row: Candidate) -> tuple[bool, bool, float, float]:
    """Among rows that score 0, accuracy decides, as it does among trials."""
    accuracy = None if row.validation else row.validation_metrics.get("acc_last")
    return (
        row.keeps_limit,
        not row.is_flattered,
        row.validation or 0,
        accuracy.mean if accuracy else 0,
    )
