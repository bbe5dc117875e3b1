"""A stage of a study, as it is stored. `search.planning` gives it its jobs."""

from dataclasses import dataclass
from enum import StrEnum, auto


class Purpose(StrEnum):
    BASELINE = auto()  # what the trials are compared with
    TECHNIQUES = auto()  # trials of one taxonomy or one method
    CONTROL = auto()  # trials of standard joint training's shared settings
    COMBINATION = auto()
    EXTENDED = auto()  # trials of the solver, each with its best head and offset
    CONFIRMATION = auto()  # the finalists, on fresh seeds and rehearsals
    HEADS = auto()  # trials on trained models
    TEST = auto()
    TUNING = auto()  # trials of one method of a benchmark
    FIT = auto()  # cross-validated heads on one kind of backbone
    FINAL = auto()  # the training on all images of what a fit has chosen


WITHOUT_TRIALS = (Purpose.BASELINE, Purpose.CONFIRMATION, Purpose.TEST, Purpose.FINAL)
# The stages whose trials are trainings within the paper's search space.
SEARCHING = (Purpose.TECHNIQUES, Purpose.CONTROL, Purpose.COMBINATION)


@dataclass(frozen=True)
class Stage:
    name: str | None  # of the study that lists its jobs; None is the search's own study
    label: str  # in a dry run, which adds up the stages that share one
    purpose: Purpose
    after: tuple[str | None, ...] = ()  # the names of the stages that it waits for
    samples: bool = False  # its trials try new settings
    competes: bool = False  # one of its trials can be the best of the whole study
    replans: bool = False  # its jobs follow later changes in `after`, instead of forbidding them
    size: int | None = None  # its trials in the end, where workers queue them bit by bit

    @property
    def has_trials(self) -> bool:
        return self.purpose not in WITHOUT_TRIALS
