"""What users read back. The fields are also those of the command line's JSON."""

from dataclasses import dataclass
from typing import Literal, Self, cast

from storage.schema import COMPLETE, FAIL, RUNNING, WAITING
from storage.studies import JobRow, StudyRow, Tally

State = Literal["WAITING", "RUNNING", "COMPLETE", "FAIL"]

# The role of the job that runs standard joint training beside a study's trials.
BASELINE = "baseline"


@dataclass(frozen=True, kw_only=True)
class StudyStatus:
    """A study's trials, counted by state."""

    name: str
    waiting: int
    running: int
    complete: int
    failed: int
    finished: bool  # no trial is left, and the baseline is done too

    @classmethod
    def _of(cls, study: StudyRow, tally: Tally) -> Self:
        return cls(
            name=study.name,
            waiting=tally.trials[WAITING],
            running=tally.trials[RUNNING],
            complete=tally.trials[COMPLETE],
            failed=tally.trials[FAIL],
            finished=not tally.unfinished,
        )


@dataclass(frozen=True, kw_only=True)
class Trial:
    """One training. Accuracies are percentages; `value` is the study's objective."""

    number: int
    state: State
    method: str
    params: dict[str, bool | int | float | str]
    value: float | None
    metrics: dict[str, float]  # empty until it is COMPLETE
    split: str  # the images that `metrics` were measured on
    validation: str  # how new classes were validated
    attempts: int
    seconds: float | None  # of the last attempt
    worker: str | None
    error: str | None

    @classmethod
    def _of(cls, job: JobRow) -> Self:
        started, finished = job.started_at, job.finished_at
        return cls(
            number=job.number,
            state=cast(State, job.state),
            method=job.spec["method"],
            params=job.spec["params"],
            value=job.value,
            metrics=job.result["metrics"] if job.result else {},
            split=job.spec["split"],
            validation=job.spec["experiment"]["validation"],
            attempts=job.attempt,
            seconds=round(finished - started, 3) if started and finished else None,
            worker=job.worker,
            error=job.error,
        )
