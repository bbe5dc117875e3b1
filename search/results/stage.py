"""A stage of a search or a benchmark. A plan is a list of them: see `search.planning.plans`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import TYPE_CHECKING

from storage.new_job import NewJob

if TYPE_CHECKING:
    from search.results.history import History

# It returns None if the results so far allow no such stage.
JobMaker = Callable[["History"], Sequence[NewJob] | None]


class Purpose(Enum):
    BASELINE = auto()  # what the trials are compared with
    TECHNIQUES = auto()  # trials of one taxonomy or one method
    CONTROL = auto()  # trials of standard joint training's shared settings
    COMBINATION = auto()
    EXTENDED = auto()  # trials of the solver, each with its best head and offset
    CONFIRMATION = auto()  # the finalists, on fresh seeds
    HEADS = auto()  # trials on trained models
    TEST = auto()
    TUNING = auto()  # trials of one method of a benchmark
    FIT = auto()  # cross-validated heads on one kind of backbone
    FINAL = auto()  # the training on all images of what a fit has chosen


@dataclass(frozen=True)
class Pace:
    """How a stage queues its trials bit by bit. Its `jobs` are then only a forecast."""

    size: Callable[["History"], int]  # its trials in the end, if the time allows
    next_trials: JobMaker
    at_least: int  # trials that run whatever the time


@dataclass(frozen=True, eq=False)
class Stage:
    name: str | None  # of the study that lists its jobs; None is the search's own study
    label: str  # in a dry run, which adds up the stages that share one
    purpose: Purpose
    jobs: JobMaker  # called once all of `after` have finished
    after: tuple["Stage", ...] = ()
    samples: bool = False  # its trials try new settings
    competes: bool = False  # one of its trials can be the best of the whole study
    replans: bool = False  # its jobs follow later changes in `after`, instead of forbidding them
    pace: Pace | None = None

    @property
    def has_trials(self) -> bool:
        return self.purpose not in (
            Purpose.BASELINE,
            Purpose.CONFIRMATION,
            Purpose.TEST,
            Purpose.FINAL,
        )
