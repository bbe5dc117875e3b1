"""What a job reports: progress while it runs, then a result or a failure. No torch here."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

from spaces.experiment import Split
from spaces.jobs import Need
from spaces.settings import Params

Metrics = dict[str, float | None]
RIGHT, WRONG, UNMEASURED = "1", "0", "-"
# These fields of a result are stored apart.
PER_IMAGE = ("labels", "predictions", "groups", "earlier_marks", "confidences")


@dataclass(frozen=True)
class Progress:
    epochs_done: int  # counted through all of the job's sessions
    epochs: int
    loss: float
    objective: float | None  # on validation images, in the epochs that measure it


class JobContext(Protocol):
    """All that a job knows about whoever runs it."""

    memo: dict[str, Any]  # lasts for the jobs of one search
    checkpoint: bytes | None  # to resume from

    def epoch_done(self, progress: Progress, checkpoint: Callable[[], bytes]) -> None:
        """Report an epoch. The context may take a checkpoint, but only during this call."""

    def artifact(self, need: Need) -> bytes | None:
        """Return what one of the job's `needs()` built, or None if that job failed."""


@dataclass(frozen=True)
class SessionScores:
    """The accuracies after one session. Those that need new test images are None without them."""

    session: int
    acc: float | None
    base_acc: float
    inc_acc: float | None
    task_acc: list[float | None]


@dataclass(frozen=True)
class HeadScore:
    """One head that a job tried, with its best offset for the new classes."""

    head: str  # own is the model's own classifier
    params: Params
    offset: float
    metrics: dict[str, float | None]  # on validation; empty if another job chose it


@dataclass(frozen=True)
class Fold:
    """A choice that was made on one half of the validation images, and scored on the other."""

    chosen_by: float  # the objective on the first half
    metrics: Metrics
    by_seed: tuple[float, ...] = ()  # the objectives whose mean is in `metrics`


@dataclass(frozen=True, kw_only=True)
class DecisionRule:
    """When an image gets the label of a positive class. Its shares are percentages."""

    positive: tuple[str, ...]
    recall: float  # that was asked for
    threshold: float  # the log odds of the positive classes, from which an image gets their label
    # The others are None if no held-out images have measured this very model.
    scenes: float | None = None  # how many independent images the positive ones are worth
    assured_recall: float | None = None  # a lower bound, with 99% confidence
    false_alarms: float | None = None  # of the other classes' images
    false_alarms_interval: tuple[float, float] | None = None  # 95%

    @property
    def is_promised(self) -> bool:
        """Whether the recall that was asked for is assured."""
        return (self.assured_recall or 0) >= self.recall

    def unmeasured(self) -> "DecisionRule":
        """Return the rule for a model that has changed since it was measured."""
        return DecisionRule(positive=self.positive, recall=self.recall, threshold=self.threshold)


@dataclass(frozen=True, kw_only=True)
class Result:
    method: str  # a head trial's names the finalist too
    params: Params
    split: Split
    validation: str | None = None  # how new classes were validated
    scored_on: str | None = None  # the fingerprint of the split's images and labels
    metrics: dict[str, float | None] = field(default_factory=dict)
    sessions: list[SessionScores] = field(default_factory=list)
    # One for each scored image of the job's last session.
    labels: list[int] = field(default_factory=list)
    predictions: list[int] = field(default_factory=list)
    groups: list[int] = field(default_factory=list)  # empty if each has one of its own
    # For each session that it scored before that one, a letter for each image: RIGHT or WRONG.
    earlier_marks: list[str] = field(default_factory=list)
    artifact: bytes | None = None  # safetensors
    without_model: bytes | None = None  # what to store in its place, if no job needs this one
    train_seconds: float  # with the shared first stages, at what they cost
    hardware: dict[str, str | int]
    update_seconds: float | None = None  # of the last session's training
    protocol: dict[str, Any] = field(default_factory=dict)
    heads: list[HeadScore] = field(default_factory=list)  # of a tuned recipe; the chosen one first
    folds: list[Fold] = field(default_factory=list)  # of a head trial
    # (base, new) accuracy after the last session, as the offset rises.
    trade_off: list[tuple[float, float]] = field(default_factory=list)
    base_session_acc: float | None = None  # of an FSCIL method, on validation images
    # Of a cross-validation only:
    marks: list[str] | None = None  # by class, a letter for each image: RIGHT, WRONG or UNMEASURED
    mark_groups: list[int] | None = None  # of those images; empty if each has one of its own
    mark_folds: str | None = None  # a digit for each
    mark_odds: list[float] | None = None  # the positive classes' log odds, for each scored one
    # For each scored image, the probabilities of its label and of its prediction.
    confidences: list[list[float]] | None = None
    losses_without: list[float] | None = None  # the log loss without each fold, to choose by
    stand_ins: list[tuple[int, list[float], list[float]]] | None = None
    calibration: dict[str, Any] | None = None
    # Of test jobs only:
    flops: int | None = None
    parameters: int | None = None
    validation_metrics: dict[str, float | None] | None = None
    class_names: list[str] | None = None
    shots: list[list[str]] | None = None  # each new class's, by name, if it scored the last session


class JobFailed(Exception):
    """The job itself is at fault. Running it again would end the same way."""


class Diverged(JobFailed):
    def __str__(self) -> str:
        return f"Training diverged: {self.args[0]}. A lower learning rate may help."
