"""What users get back. The fields are also those of the command line's JSON."""

from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal

from trainers.runtime.results import DecisionRule, HeadScore, SessionScores

State = Literal["WAITING", "RUNNING", "COMPLETE", "FAIL"]
Role = Literal[
    "standard",
    "tuned-standard",
    "paper",
    "best-without-head",
    "best-with-head",
    "best-extended",
    "matched-standard",  # with the winner's shared settings, head and offset
    "matched-paper",
    "no-search",  # joint-strong, which wins unless the search finds a real gain
]
Params = dict[str, bool | int | float | str]
Curve = list[tuple[int, float]]  # (epochs done, the objective on validation images)


@dataclass(frozen=True, kw_only=True)
class WorkerStatus:
    """One attached worker."""

    name: str
    host: str
    device: str
    study: str | None  # of its job; if it is idle, the one that it keeps to
    job: str | None  # None if it is idle
    trial: int | None  # the job's number, if it is a trial
    epoch: int | None  # finished so far
    epochs: int | None
    last_seen: float  # seconds ago
    lost: bool  # silent for longer than its lease


@dataclass(frozen=True, kw_only=True)
class Attempt:
    """One worker's turn at a trial."""

    worker: str
    from_epoch: int  # above 0 if it resumed from a checkpoint
    seconds: float
    ending: str | None  # complete, failed, crashed, lost, handed back, declined or cancelled
    reason: str | None


@dataclass(frozen=True, kw_only=True)
class StudyStatus:
    """A study's trials, counted by state. An `all` search counts those of its stages so far."""

    name: str
    stage: str | None  # set for a stage of an `all` search
    waiting: int
    running: int
    complete: int
    failed: int
    finished: bool  # nothing is left to run, and no stage is left to plan
    cancelled: bool = False
    eta: int | None = None  # seconds, for the stages planned so far, with its present workers
    endings: dict[str, int] = field(default_factory=dict, hash=False)  # attempts, by their ending
    workers: tuple[WorkerStatus, ...] = ()
    has_later_stages: bool = False  # which are yet to be planned, and so are not in `eta`
    stopped_by_upgrade: bool = False  # it counts as cancelled too, and cannot be resumed


@dataclass(frozen=True, kw_only=True)
class Trial:
    """One training. Accuracies are percentages."""

    study: str
    number: int
    state: State  # WAITING, RUNNING, COMPLETE or FAIL
    method: str
    params: Params
    value: float | None  # the study's objective
    metrics: dict[str, float | None]  # empty until it is COMPLETE
    split: str  # the images that `metrics` were measured on
    validation: str  # how the study validates new classes
    seed: int | None  # None for a head trial, which averages several
    session: int | None  # None is the last
    attempts: int  # 0 for a reused one
    seconds: float | None  # of the last attempt
    worker: str | None
    error: str | None
    retry_of: int | None = None  # the number of the failed trial that it repeats
    history: tuple[Attempt, ...] = ()
    reused_from: str | None = None  # the study that trained it, if this one did not
    heads: tuple[HeadScore, ...] = ()  # with their offsets, if it chose any; the chosen one first

    def flat(self) -> dict[str, Any]:
        """Return one row of a table, with a column for each metric and each setting."""
        nested = ("metrics", "params", "history", "heads")
        plain = {f.name: getattr(self, f.name) for f in fields(self) if f.name not in nested}
        return plain | self.metrics | self.params


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """A mean over seeds."""

    mean: float
    interval: tuple[float, float] | None  # 95%, over `axes`, for these images; one run has none
    seeds: int

    @property
    def axes(self) -> tuple[str, ...]:
        """What the interval covers, of "seeds", "class orders" and "shot draws"."""
        return ("seeds",) if self.seeds > 1 else ()

    @property
    def is_crossed(self) -> bool:
        """Whether the interval covers more than seeds."""
        return bool(set(self.axes) - {"seeds"})


@dataclass(frozen=True, kw_only=True)
class CrossedEstimate(Estimate):
    """A mean over seeds, class orders and shot draws. Its interval covers each that is above 1."""

    class_orders: int
    shot_draws: int

    @property
    def axes(self) -> tuple[str, ...]:
        """What the interval covers, of "seeds", "class orders" and "shot draws"."""
        counts = {"class orders": self.class_orders, "shot draws": self.shot_draws}
        return (*super().axes, *(axis for axis, count in counts.items() if count > 1))


@dataclass(frozen=True, kw_only=True)
class ScoredRecipe:
    """A recipe with its scores after the last session."""

    method: str
    params: Params
    metrics: dict[str, Estimate]  # empty if every seed failed


@dataclass(frozen=True, kw_only=True)
class VerdictRow(ScoredRecipe):
    """One of the recipes that a search scores on the test set."""

    role: Role  # such as standard, paper, best-extended or no-search
    trials: int  # that went into choosing it
    validation: float | None  # the mean on which it was chosen


@dataclass(frozen=True, kw_only=True)
class Difference:
    """The winner's objective minus a rival's, paired by seed and by test image."""

    against: Role
    over_seeds: Estimate  # the gain, with an interval over the seeds alone
    over_images: tuple[float, float]  # 95%, over the images alone
    too_close: bool  # `interval` includes 0; without it, one of the other two does
    # 95%, over seeds and images together. A verdict that an earlier release stored has none.
    interval: tuple[float, float] | None = None


@dataclass(frozen=True, kw_only=True)
class Verdict:
    """The conclusion of an `all` search."""

    winner: Role
    left_out: int  # test runs that saw other test images than the rest. Workers now refuse those
    contenders: tuple[VerdictRow, ...]  # on the test set
    differences: tuple[Difference, ...]
    sessions: tuple[dict[str, Estimate], ...]  # the winner's, on the test set
    over_sessions: dict[str, Estimate]  # the winner's aacc and gacc
    ablation: tuple[ScoredRecipe, ...]  # the winner's techniques, added one at a time
    finalists: tuple[ScoredRecipe, ...]  # on validation, best first
    lead: Estimate | None  # of the first finalist over the second
    lead_interval: tuple[float, float] | None = None  # 95%, over seeds and images together

    def winning(self) -> VerdictRow:
        """Return the winner's row."""
        return next(row for row in self.contenders if row.role == self.winner)


@dataclass(frozen=True, kw_only=True)
class BenchmarkRow:
    """One method at one budget. Its numbers are means over its seeds, class orders and draws."""

    label: str  # as it was asked for
    method: str
    params: Params
    epochs: int
    trials: int  # that tuned it
    seeds: tuple[int, ...]  # that have a test score
    failed: int  # runs
    metrics: dict[str, Estimate]  # on the test set
    validation: float | None  # the objective on validation images, by which rows are picked
    train_seconds: float | None  # of all sessions
    update_seconds: float | None  # of the last session
    flops: float | None  # to score one image
    parameters: float | None
    protocol: dict[str, Any] | None


@dataclass(frozen=True, kw_only=True)
class Best:
    """A study's best trial, an `all` search's winner, or a benchmark's best row on validation."""

    method: str
    params: Params
    value: float  # the objective
    metrics: dict[str, float | None]  # a winner's are means over seeds
    split: str  # test for a winner or a row, and validation for a trial
    validation: str
    study: str
    number: int | None  # of a best trial, within `study`
    interval: tuple[float, float] | None  # 95%, of a winner's value
    baseline: Trial | None = None  # a benchmark has none
    verdict: Verdict | None = None  # of a finished `all` search
    benchmark: tuple[BenchmarkRow, ...] | None = None  # all rows of a benchmark
    experiment: dict[str, Any] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()  # about its base accuracy


@dataclass(frozen=True, kw_only=True)
class ValidationEstimate:
    """Stands in for test scores where the new classes have no test images."""

    validation: str | None  # spare or rehearsal
    metrics: dict[str, float | None]


@dataclass(frozen=True, kw_only=True)
class RunResult:
    """The test scores of one method with one seed."""

    method: str
    seed: int
    experiment: dict[str, Any]
    estimate: ValidationEstimate | None  # set where new classes are unmeasured
    params: Params
    split: str
    scored_on: str | None  # the fingerprint of the test set
    metrics: dict[str, float | None]
    sessions: tuple[SessionScores, ...]
    train_seconds: float
    hardware: dict[str, str | int]
    protocol: dict[str, Any]
    flops: int | None  # to score one image
    parameters: int | None
    heads: tuple[HeadScore, ...] = ()  # with their offsets, if it chose any; the chosen one first


@dataclass(frozen=True, kw_only=True)
class StageCost:
    """What is left of one stage of a search, or of one method of a benchmark."""

    stage: str
    trials: int
    trainings: int  # shared stages and the baseline included
    seconds: float


@dataclass(frozen=True, kw_only=True)
class Cost:
    """The answer of a dry run."""

    stages: tuple[StageCost, ...]
    devices: tuple[str, ...]  # one for each worker here; the first was timed
    reused: int = 0  # finished runs of other studies that would not be trained again
    memory_bytes: int = 0  # roughly, at the peak of one worker on the CPU
    database_bytes: int = 0  # roughly, that the database would grow by
    start_seconds: float = 0.0  # roughly, to start the command and its workers, beside `seconds`

    @property
    def trainings(self) -> int:
        """All stages' trainings."""
        return sum(stage.trainings for stage in self.stages)

    @property
    def seconds(self) -> float:
        """The time that one worker would take."""
        return sum(stage.seconds for stage in self.stages)


@dataclass(frozen=True, kw_only=True)
class FitStage(StageCost):
    """A stage of a fit. Its seconds are on the clock, with all workers."""

    epochs: int = 0
    heads: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class FitPlan(Cost):
    """The answer of a fit's dry run. Its seconds are on the clock, with all workers.

    It does not estimate `reused` and `database_bytes`.
    """

    stages: tuple[FitStage, ...]  # from preparing to saving
    study: str
    images: int
    classes: int
    image_sizes: dict[str, int]  # by backbone, with the cheapest first
    notes: tuple[str, ...]  # what the time forces it to leave out


@dataclass(frozen=True, kw_only=True)
class Report:
    """A report that has been written."""

    page: Path
    answer: tuple[str, ...]  # the sentences that it opens with
    missing: tuple[str, ...]  # the tables and figures that need more runs


@dataclass(frozen=True, kw_only=True)
class ClassCounts:
    """One class and its numbers of images."""

    name: str
    session: int
    train: int
    spare: int
    test: int
    groups: int  # of its training and spare images: each shows one scene


@dataclass(frozen=True, kw_only=True)
class DataProblem:
    """Something that is wrong with a dataset."""

    severity: str  # error or warning
    kind: str
    part: str  # train or test
    path: str
    message: str


@dataclass(frozen=True, kw_only=True)
class DataCheck:
    """What a dataset holds, and everything that is wrong with it."""

    dataset: str
    fingerprint: str | None = None  # None if it cannot be read
    image_size: tuple[int, int] | None = None  # height and width
    standard_split: bool | None = None  # None where there is no standard
    classes: tuple[ClassCounts, ...] = ()
    sessions: tuple[tuple[str, ...], ...] = ()  # each session's class names
    ok: bool  # no problem is an error
    notes: tuple[str, ...]  # what was decided for you
    skipped: dict[str, int]  # stray files and folders, by kind
    problems: tuple[DataProblem, ...]


@dataclass(frozen=True, kw_only=True)
class CacheUsage:
    """What this machine's cache holds."""

    folder: Path
    total_bytes: int
    limit_bytes: int
    parts: dict[str, int]  # the bytes of pixels, features, weights and notes
    dataset_bytes: int  # of the standard datasets, which are not counted or cleared
    archive_bytes: int  # of your unpacked archives, which are not counted


@dataclass(frozen=True, kw_only=True)
class Prediction:
    """One image's labels."""

    path: str  # for an image in memory, its place in the list, such as "number 0"
    label: str  # the likeliest class, unless the model has a decision rule
    score: float  # the label's probability, calibrated if the model had held-out images
    top: tuple[tuple[str, float], ...]  # (label, score): that label, and then the likeliest others
    unknown: bool | None = None  # whether it looks like no class; None unless that was asked


@dataclass(frozen=True, kw_only=True)
class Accuracy:
    """A percentage, or a difference of two, with its 95% interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True, kw_only=True)
class ClassAccuracy:
    """How often one class's images get their label."""

    name: str
    images: int
    accuracy: float | None  # the value of `recall`; None where its only group was not held out
    groups: int | None = None  # of its images, each of one scene
    mistakes: int | None = None  # its images that got another label
    recall: Accuracy | None = None  # the mean over classes is the balanced accuracy
    precision: Accuracy | None = None  # of the images that got its label; None if none did


@dataclass(frozen=True, kw_only=True)
class FitResult:
    """The model that a fit has saved. Its accuracies are from cross-validation."""

    study: str
    file: Path  # the one to ship
    private_file: Path  # what `learn` needs beside it
    backbone: str
    image_size: int
    finetune: str  # none, lora or full
    head: str
    accuracy: Accuracy | None  # each class counts the same; None if none has a second group
    large: Accuracy | None  # on classes of 20 groups or more
    small: Accuracy | None  # on the others
    classes: tuple[ClassAccuracy, ...]  # the weakest first
    retraining_gain: Accuracy | None  # of fine-tuning over the frozen backbone, if it was tried
    rule: DecisionRule | None = None  # with positive classes; the accuracies are without it
    answer: tuple[str, ...]  # all this in sentences
    advice: tuple[str, ...] = ()  # what to do next


@dataclass(frozen=True, kw_only=True)
class Relabelled:
    """Images that a model knew under one class, and now knows under another."""

    old: str
    new: str
    images: int


@dataclass(frozen=True, kw_only=True)
class Learned:
    """What `learn` has changed."""

    file: Path  # the one to ship
    private_file: Path | None  # what `learn` needs beside a fit's model
    added: dict[str, int]  # images that the model did not know, by class
    relabelled: tuple[Relabelled, ...]
    removed: tuple[str, ...]  # classes that lost all their images, or were forgotten
    before: Accuracy | None  # the expected accuracy, as a fit estimates it
    after: Accuracy | None  # None if there is none, and then `answer` says why
    rule: DecisionRule | None = None  # the new model's
    answer: tuple[str, ...]  # all this in sentences
    renamed: dict[str, str] = field(default_factory=dict)  # the new names, by the old ones


@dataclass(frozen=True, kw_only=True)
class Confusion:
    """One kind of mistake."""

    name: str  # the true class
    taken_for: str
    images: int


@dataclass(frozen=True, kw_only=True)
class RuleScores:
    """What a decision rule did with labelled images. Its shares are percentages."""

    positives: int  # images of the positive classes
    others: int
    recall: float | None  # of the positives, which got any positive label; None if there are none
    false_alarms: float | None  # of the others, likewise


@dataclass(frozen=True, kw_only=True)
class Mistake:
    """An image in which a model saw another class than its label says."""

    path: str
    label: str
    suggested: str
    label_score: float  # these two are probabilities
    suggested_score: float


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """A saved model's accuracy on labelled images, in percent."""

    images: int
    accuracy: float  # each image counts the same
    balanced_accuracy: float  # each class counts the same
    classes: tuple[ClassAccuracy, ...]  # the weakest first
    confusions: tuple[Confusion, ...]  # the commonest first
    left_out: tuple[str, ...]  # folders of classes that the model does not know
    seen_in_training: int | None  # images left out, as it knows their scenes; None if not checked
    unscored: tuple[str, ...]  # classes that have no image left, and so are in no score
    is_on_seen: bool  # whether it knows the scenes of all, so that they were scored after all
    rule_scores: RuleScores | None = None  # if the model has a decision rule
    balanced_interval: tuple[float, float] | None = None  # 95%
    suspects: tuple[Mistake, ...] = ()  # whose label is probably wrong, the likeliest first
    gain: Accuracy | None = None  # in balanced accuracy, over the model that it is scored against
    answer: tuple[str, ...] = ()  # all this in sentences
    advice: tuple[str, ...] = ()  # what to do next


@dataclass(frozen=True, kw_only=True)
class Setting:
    """One setting of a part."""

    name: str
    default: bool | int | float | str
    range: str | None  # in words; None if it is not searched
    meaning: str


@dataclass(frozen=True, kw_only=True)
class Part:
    """Something that can be asked for by name."""

    name: str
    kind: str  # recipe, resampling, reweighting, optimizer, head, balance, fscil or backbone
    paper: str | None
    plugin: str | None = None  # a plugin's file, or "installed"
    settings: tuple[Setting, ...] = ()
