"""What a fit's trials have found, and which one it chooses."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from search.records import Accuracy, ClassAccuracy
from search.results.history import History
from spaces.experiment import Experiment
from spaces.fit import FitDefinition
from spaces.jobs import CrossValidation
from storage.studies import JobRow, Json
from trainers.runtime.results import RIGHT, UNMEASURED, WRONG
from trainers.validation.expectation import Expectation, Share, averaged, counted


@dataclass(frozen=True, eq=False)
class FitTrial:
    """A complete trial of a fit, which has a mark for each image: right, wrong or unmeasured."""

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
        return _if_measured(self.expectation.large)

    @property
    def small(self) -> Accuracy | None:
        return _if_measured(self.expectation.small)

    @property
    def can_be_beaten(self) -> bool:
        """Whether a faultless model would be better by more than noise."""
        return gain([marks.replace(WRONG, RIGHT) for marks in self.marks], self.marks).low > 0

    def classes(self, fit: FitDefinition) -> list[ClassAccuracy]:
        """List the classes, with the weakest first and the unmeasured ones last."""
        rows = []
        for name, marks in zip(fit.class_names, self.marks, strict=True):
            found = accuracy([marks])
            value = found.value if found else None
            rows.append(ClassAccuracy(name=name, images=len(marks), accuracy=value))
        return sorted(rows, key=lambda row: (row.accuracy is None, row.accuracy, -row.images))


def accuracy(marks: Iterable[str]) -> Accuracy | None:
    """Return the classes' held-out accuracy, or None if none of them was measured."""
    return _if_measured(counted(marks))


def gain(ours: Sequence[str], theirs: Sequence[str]) -> Accuracy:
    """Return the difference of two trials' accuracies, paired by image."""

    def of_class(our_marks: str, their_marks: str) -> Share | None:
        if UNMEASURED in our_marks:
            return None
        pairs = list(zip(our_marks, their_marks, strict=True))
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


def _if_measured(share: Share | None) -> Accuracy | None:
    return _as_accuracy(share) if share else None


def best_of_each(history: History) -> list[FitTrial]:
    """Return the best head on each backbone, frozen or tuned, with the cheapest backbone first.

    Best is by log loss, which a few lucky images move less than they move accuracy.
    """
    by_backbone: dict[Experiment, list[FitTrial]] = {}
    for row in history.competing():
        trial = FitTrial(row)
        by_backbone.setdefault(trial.experiment, []).extend([trial] if row.result else [])
    return [
        min(trials, key=lambda trial: trial.result["metrics"]["log_loss"])
        for trials in by_backbone.values()
        if trials
    ]


def choose(candidates: Iterable[FitTrial]) -> FitTrial | None:
    """Keep the cheapest, unless a dearer one is better by more than noise."""
    chosen = None
    for candidate in candidates:
        if chosen is None or gain(candidate.marks, chosen.marks).low > 0:
            chosen = candidate
    return chosen


def chosen_frozen(history: History) -> FitTrial | None:
    return choose(trial for trial in best_of_each(history) if trial.experiment.is_frozen)


def retraining_gain(history: History) -> Accuracy | None:
    """Return the best fine-tuning's accuracy minus the chosen frozen model's."""
    candidates, frozen = best_of_each(history), chosen_frozen(history)
    tuned = [trial for trial in candidates if not trial.experiment.is_frozen]
    if not (tuned and frozen):
        return None
    chosen = choose(candidates)
    best = max(tuned, key=lambda trial: (trial is chosen, trial.overall.value))
    return gain(best.marks, frozen.marks)
