"""What users read back. The fields are also those of the command line's JSON."""

from dataclasses import dataclass
from typing import Literal

State = Literal["WAITING", "RUNNING", "COMPLETE", "FAIL"]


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
