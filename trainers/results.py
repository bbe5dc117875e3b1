"""What a job reports: progress while it runs, then a result or a divergence. No torch here."""

from dataclasses import dataclass
from typing import Protocol

from spaces.experiment import Split, Validation


@dataclass(frozen=True)
class Progress:
    epochs_done: int  # counted through all of the job's sessions
    epochs: int
    loss: float
    objective: float | None  # on validation images, in the epochs that measure it


class Monitor(Protocol):
    """All that a training knows about whoever runs it."""

    def epoch_done(self, progress: Progress) -> None: ...


@dataclass(frozen=True)
class SessionScores:
    session: int
    acc: float
    base_acc: float
    inc_acc: float | None
    task_acc: list[float]


@dataclass(frozen=True)
class Result:
    split: Split
    validation: Validation | None  # how new classes were validated; None on the test set
    metrics: dict[str, float | None]
    sessions: list[SessionScores]
    predictions: list[int]  # of the last session, one for each scored image
    train_seconds: float
    hardware: dict[str, str | int]


class Diverged(Exception):
    """These settings do not train. Running them again would end the same way."""

    def __str__(self) -> str:
        return f"Training diverged: {self.args[0]}. A lower lr may help."
