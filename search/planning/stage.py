"""A stage with the means to make its jobs. A plan is a list of them: see `plans`."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields, replace

from search.results.history import History
from spaces.stage import Stage
from storage.new_job import NewJob

# It returns None if the results so far allow no such stage.
JobMaker = Callable[[History], Sequence[NewJob] | None]


@dataclass(frozen=True)
class TrialSchedule:
    """How a stage queues its trials bit by bit. Its `jobs` are then only a forecast."""

    size: Callable[[History], int]  # its trials in the end, if the time allows
    next_trials: JobMaker
    at_least: int  # trials that run whatever the time


@dataclass(frozen=True, kw_only=True)
class PlannedStage(Stage):
    jobs: JobMaker  # called once the stages in `after` have finished
    schedule: TrialSchedule | None = None

    def to_store(self, history: History) -> Stage:
        stored = Stage(**{field.name: getattr(self, field.name) for field in fields(Stage)})
        return replace(stored, size=self.schedule.size(history)) if self.schedule else stored


def names_of(stages: Iterable[Stage]) -> tuple[str | None, ...]:
    return tuple(stage.name for stage in stages)
