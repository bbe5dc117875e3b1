"""What users read back. The fields are also those of the command line's JSON."""

from dataclasses import dataclass, field
from typing import Literal

State = Literal["WAITING", "RUNNING", "COMPLETE", "FAIL"]


@dataclass(frozen=True, kw_only=True)
class WorkerStatus:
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


@dataclass(frozen=True, kw_only=True)
class Trial:
    """One training. Accuracies are percentages; `value` is the study's objective."""

    study: str
    number: int
    state: State
    method: str
    params: dict[str, bool | int | float | str]
    value: float | None
    metrics: dict[str, float | None]  # empty until it is COMPLETE
    split: str  # the images that `metrics` were measured on
    validation: str  # how the study validates new classes
    seed: int | None  # None for a head trial, which averages several
    session: int | None  # None is the last
    attempts: int
    seconds: float | None  # of the last attempt
    worker: str | None
    error: str | None
    retry_of: int | None = None  # the number of the failed trial that it repeats
    history: tuple[Attempt, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Best:
    """A study's best trial on validation, or a finished `all` search's winner on the test set."""

    method: str
    params: dict[str, bool | int | float | str]
    value: float
    metrics: dict[str, float | None]  # a winner's are means over seeds
    split: str
    validation: str
    study: str
    number: int | None  # of a best trial, within `study`
    interval: tuple[float, float] | None  # 95%, of a winner's value


@dataclass(frozen=True, kw_only=True)
class Prediction:
    path: str
    label: str
    score: float  # the softmax of the model's logits; it is not calibrated
    top: tuple[tuple[str, float], ...]  # (label, score), best first
