"""What a fit's trials have found, which one it chooses, and what to expect of that choice."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from search.records import Accuracy
from search.results.history import History
from search.results.review import as_accuracy
from spaces.experiment import Experiment
from spaces.fit import FitDefinition
from spaces.jobs import CrossValidation
from storage.studies import JobRow, Json
from trainers.validation.expectation import Expectation, gain
from trainers.validation.marks import Marks


@dataclass(frozen=True, eq=False)
class FitTrial:
    """A complete trial of a fit."""

    row: JobRow
    marks: Marks
    log_loss: float
    marked_by: Mapping[int, JobRow] = field(default_factory=dict)  # by fold, where not by `row`

    @classmethod
    def of(cls, row: JobRow) -> "FitTrial":
        assert row.result
        return cls(row, Marks.from_stored(row.result), row.result["metrics"]["log_loss"] or 0)

    @property
    def job(self) -> CrossValidation:
        return CrossValidation.from_stored(self.row.spec)

    @property
    def experiment(self) -> Experiment:
        return self.job.experiment

    @property
    def result(self) -> Json:
        return self.row.result or {}

    @property
    def expectation(self) -> Expectation:
        return Expectation(self.marks, self.result["stand_ins"])

    @property
    def overall(self) -> Accuracy | None:
        return as_accuracy(self.expectation.overall)

    @property
    def large(self) -> Accuracy | None:
        return as_accuracy(self.expectation.large)

    @property
    def small(self) -> Accuracy | None:
        return as_accuracy(self.expectation.small)

    @property
    def can_be_beaten(self) -> bool:
        """Whether a faultless model would be better by more than noise."""
        return is_better(replace(self.marks, right=self.marks.is_scored), self.marks)

    def without(self, fold: int) -> "FitTrial":
        """Return what would be known of it if this fold had not been scored."""
        marks = self.marks.only(self.marks.folds != fold)
        return FitTrial(self.row, marks, self.result["losses_without"][fold])


def is_better(ours: Marks, theirs: Marks) -> bool:
    """Return whether one accuracy is above another by more than noise.

    A stored fit's choice is read by this rule, so it must not change. A wrong yes costs only time,
    so it is laxer for small classes than the interval that is shown.
    """
    gained = gain(ours, theirs, small_variance=1)
    return bool(gained and gained.mean > gained.half_width)


def complete_trials(history: History) -> list[FitTrial]:
    return [FitTrial.of(row) for row in history.competing() if row.result]


def best_of_each(trials: Iterable[FitTrial]) -> list[FitTrial]:
    """Return the best head on each backbone, frozen or tuned, with the cheapest backbone first.

    Best is by log loss, which a few lucky images move less than they move accuracy.
    """
    by_backbone: dict[Experiment, list[FitTrial]] = {}
    for trial in trials:
        by_backbone.setdefault(trial.experiment, []).append(trial)
    return [min(heads, key=lambda trial: trial.log_loss) for heads in by_backbone.values()]


def choose(trials: Iterable[FitTrial]) -> FitTrial | None:
    """Keep the cheapest backbone, unless a dearer one is better by more than noise."""
    chosen = None
    for candidate in best_of_each(trials):
        if chosen is None or is_better(candidate.marks, chosen.marks):
            chosen = candidate
    return chosen


def final_choice(history: History) -> FitTrial | None:
    """Return the chosen trial, with marks that its choice does not flatter.

    Each fold has the marks of the trial that would have been chosen without that fold.
    """
    trials = complete_trials(history)
    chosen = choose(trials)
    if not chosen:
        return None
    right, marks_of = chosen.marks.right.copy(), {trial.row.id: trial.marks for trial in trials}
    marked_by = {}
    for fold in range(min(len(trial.result["losses_without"]) for trial in trials)):
        blind = choose(trial.without(fold) for trial in trials)
        assert blind
        in_fold = chosen.marks.folds == fold
        right[in_fold] = marks_of[blind.row.id].right[in_fold]
        marked_by[fold] = blind.row
    assert isinstance(history.definition, FitDefinition)
    marks = replace(chosen.marks, right=right, relabelled=dict(history.definition.relabelled))
    return replace(chosen, marks=marks, marked_by=marked_by)


def chosen_frozen(trials: Iterable[FitTrial]) -> FitTrial | None:
    return choose(trial for trial in trials if trial.experiment.is_frozen)


def chosen_for_tuning(trials: Iterable[FitTrial]) -> FitTrial | None:
    """Return the best single backbone, since joined ones stay frozen."""
    return chosen_frozen(trial for trial in trials if not trial.experiment.joined)


def retraining_gain(history: History) -> Accuracy | None:
    """Return the best fine-tuning's accuracy minus the chosen frozen model's."""
    candidates = best_of_each(complete_trials(history))
    frozen, chosen = chosen_frozen(candidates), choose(candidates)
    tuned = [trial for trial in candidates if not trial.experiment.is_frozen]
    if not (tuned and frozen):
        return None
    best = max(tuned, key=lambda trial: (trial is chosen, trial.result["metrics"]["balanced_acc"]))
    return as_accuracy(gain(best.marks, frozen.marks), lowest=-100)
