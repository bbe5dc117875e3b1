"""What a fit's trials have found, and which one it chooses."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from search.records import Accuracy
from search.results.history import History
from spaces.experiment import Experiment
from spaces.fit import FitDefinition
from spaces.jobs import CrossValidation
from storage.studies import JobRow, Json
from trainers.runtime.results import RIGHT, UNMEASURED, WRONG
from trainers.validation.expectation import Expectation, Share, averaged, counted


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
    def expectation(self) -> Expectation:
        return Expectation(self.marks, self.result["stand_ins"])

    @property
    def overall(self) -> Accuracy:
        return _as_accuracy(self.expectation.overall)

    @property
    def large(self) -> Accuracy | None:
        return _as_accuracy(own) if (own := self.expectation.large) else None

    @property
    def small(self) -> Accuracy | None:
        return _as_accuracy(own) if (own := self.expectation.small) else None

    @property
    def can_be_beaten(self) -> bool:
        """Whether a faultless model would be better by more than noise."""
        return gain([own.replace(WRONG, RIGHT) for own in self.marks], self.marks).low > 0


def accuracy(marks: Iterable[str]) -> Accuracy | None:
    """Return the classes' accuracy on their own images, or None if none of them was measured."""
    return _as_accuracy(own) if (own := counted(marks)) else None


def gain(ours: Sequence[str], theirs: Sequence[str]) -> Accuracy:
    """Return the difference of two trials' accuracies, paired by image."""

    def of_class(own: str, other: str) -> Share | None:
        if UNMEASURED in own:
            return None
        pairs = [*zip(own, other, strict=True)]
        won, lost = pairs.count((RIGHT, WRONG)), pairs.count((WRONG, RIGHT))
        mean = (won - lost) / len(pairs)
        # With half a disagreement more, so that a class of two images is not without noise.
        return Share(mean, ((won + lost + 0.5) / len(pairs) - mean**2) / len(pairs), 1)

    found = averaged(map(of_class, ours, theirs))
    assert found
    return _as_accuracy(found, lowest=-100)


def _as_accuracy(share: Share, lowest: float = 0) -> Accuracy:
    value, half = 100 * share.mean, 100 * share.half_width
    return Accuracy(value=value, low=max(lowest, value - half), high=min(100, value + half))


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
