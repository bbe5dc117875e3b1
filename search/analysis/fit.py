"""What a fit's trials have found, and which one it chooses."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

from search.analysis.history import History
from search.records import Accuracy
from spaces.experiment import Experiment
from spaces.fit import LARGE_CLASS, FitDefinition
from spaces.jobs import CrossValidation
from storage.studies import JobRow, Json
from trainers.results import RIGHT, UNMEASURED, WRONG

Z = 1.96  # 95%


@dataclass(frozen=True, eq=False)
class Validated:
    """A complete trial."""

    row: JobRow

    @cached_property
    def job(self) -> CrossValidation:
        return CrossValidation.from_stored(self.row.spec)

    @property
    def experiment(self) -> Experiment:
        return self.job.experiment

    @property
    def result(self) -> Json:
        return self.row.result or {}

    @property
    def marks(self) -> list[str]:
        return list(self.result["marks"])

    @property
    def overall(self) -> Accuracy:
        found = accuracy(self.marks)
        assert found  # a fit without a class to measure is refused
        return found

    @property
    def large(self) -> Accuracy | None:
        return accuracy(own for own in self.marks if len(own) >= LARGE_CLASS)

    @property
    def small(self) -> Accuracy | None:
        return accuracy(own for own in self.marks if len(own) < LARGE_CLASS)

    @property
    def can_be_beaten(self) -> bool:
        """Whether a faultless model would be better by more than noise."""
        return gain([own.replace(WRONG, RIGHT) for own in self.marks], self.marks).low > 0


def accuracy(marks: Iterable[str]) -> Accuracy | None:
    """Average the classes' accuracies. Return None if none of them was measured."""
    counts = [(own.count(RIGHT), len(own) - own.count(UNMEASURED)) for own in marks]
    if not (counts := [(right, total) for right, total in counts if total]):
        return None
    # Agresti and Coull's pseudo-counts, shared out: five right of five is no certainty.
    extra = max(0.5, 2 / len(counts))
    shares = [((right + extra) / (total + 2 * extra), total) for right, total in counts]
    variances = [share * (1 - share) / total for share, total in shares]
    found = _mean_of([right / total for right, total in counts], variances)
    return Accuracy(value=found.value, low=max(0, found.low), high=min(100, found.high))


def gain(ours: Sequence[str], theirs: Sequence[str]) -> Accuracy:
    """Return the difference of two trials' accuracies, paired by image."""
    means, variances = [], []
    for own, other in zip(ours, theirs, strict=True):
        pairs = [pair for pair in zip(own, other, strict=True) if UNMEASURED not in pair]
        if pairs:
            won, lost = pairs.count((RIGHT, WRONG)), pairs.count((WRONG, RIGHT))
            means.append((won - lost) / len(pairs))
            # With half a disagreement more, so that a class of two images is not without noise.
            variances.append(((won + lost + 0.5) / len(pairs) - means[-1] ** 2) / len(pairs))
    return _mean_of(means, variances)


def _mean_of(means: Sequence[float], variances: Sequence[float]) -> Accuracy:
    value, half = 100 * fmean(means), 100 * Z * math.sqrt(sum(variances)) / len(means)
    return Accuracy(value=value, low=value - half, high=value + half)


def best_of_each(history: History) -> list[Validated]:
    """Return the best head on each backbone, frozen or tuned, with the cheapest backbone first.

    Best is by log loss, which a few lucky images move less than they move accuracy.
    """
    by_backbone: dict[Experiment, list[Validated]] = {}
    for row in history.competing():
        trial = Validated(row)
        by_backbone.setdefault(trial.experiment, []).extend([trial] if row.result else [])
    return [
        min(trials, key=lambda trial: trial.result["metrics"]["log_loss"])
        for trials in by_backbone.values()
        if trials
    ]


def choose(candidates: Iterable[Validated]) -> Validated | None:
    """Keep the cheapest, unless a dearer one is better by more than noise."""
    chosen = None
    for candidate in candidates:
        if chosen is None or gain(candidate.marks, chosen.marks).low > 0:
            chosen = candidate
    return chosen


def chosen_frozen(history: History) -> Validated | None:
    return choose(own for own in best_of_each(history) if own.experiment.is_frozen)


def seconds_spent(history: History, fit: FitDefinition) -> float:
    """Return how long some worker was at work on it. A pause before resuming does not count."""
    spans = sorted((a.started_at, a.seen_at) for own in history.attempts.values() for a in own)
    spent, reached = fit.preparing_seconds, -math.inf
    for start, end in spans:
        spent += max(0, end - max(start, reached))
        reached = max(reached, end)
    return spent
