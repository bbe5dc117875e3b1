"""What a training process tells its worker, besides Progress and Result."""

from dataclasses import dataclass

from trainers.results import Progress, Result


@dataclass(frozen=True)
class Failed:
    """The job itself is at fault, so trying it again is pointless."""

    reason: str


@dataclass(frozen=True)
class Crashed:
    """An exception or a kill. Another attempt may succeed."""

    reason: str


@dataclass(frozen=True)
class Declined:
    """This machine cannot run the study, though another may."""

    reason: str


@dataclass(frozen=True)
class Need:
    """Asks for what the job's need at this position built. The answer is bytes, or None."""

    position: int


@dataclass(frozen=True)
class Ready:
    """The process has its imports and its device."""


Outcome = Result | Failed | Crashed | Declined
Message = Outcome | Progress | Need | Ready
