"""Stages whose trials are queued bit by bit: in waves if they learn, and singly under --time.

A trial that must not start is thus never queued, and a study that goes on later simply grows.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from search.planning.stage import PlannedStage, TrialSchedule
from search.results import selection
from search.results.history import History
from spaces import waves
from spaces.jobs import parse_job
from spaces.recipe import Recipe
from spaces.sampling import Sample
from spaces.stage import Purpose, Stage
from spaces.study import SearchDefinition
from storage.new_job import NewJob
from storage.schema import UNFINISHED
from storage.studies import JobRow

# Trials are described to Optuna beside this many others, so that all get the same distributions.
DESCRIBED_WITH = 60

SampleMaker = Callable[[History], Sample]
RowMaker = Callable[[History, Sequence[Recipe]], list[NewJob] | None]


def with_trials(
    study: SearchDefinition,
    stage: Stage,
    sample: SampleMaker,
    rows: RowMaker,
    at_least: int = 1,
    may_learn: bool = True,
) -> PlannedStage:
    """Give a stage its sample's trials, of which `at_least` run whatever the time."""
    learns = may_learn and (study.sampler == "tpe" or stage.purpose is Purpose.EXTENDED)
    if not (learns or study.seconds):
        return PlannedStage(
            **vars(stage), jobs=lambda history: rows(history, list(sample(history)))
        )
    trials = _PacedTrials(study, stage, sample, rows, at_least, learns)
    schedule = TrialSchedule(lambda history: sample(history).size(), trials.following, at_least)
    return PlannedStage(**vars(stage), jobs=trials.foreseen, schedule=schedule)


@dataclass(frozen=True)
class _PacedTrials:
    study: SearchDefinition
    stage: Stage
    sample: SampleMaker
    rows: RowMaker
    at_least: int
    learns: bool

    def following(self, history: History) -> list[NewJob] | None:
        """Return the trials to queue now."""
        sample, count = self.sample(history), history.count_settings([self.stage])
        wave = waves.wave_of(sample, count)
        end = wave.stop
        if self.study.seconds:
            end = max(self.at_least, count + 1 if history.seconds_left() else count)
        if end == count or (self.learns and not self._knows(history, wave.start)):
            return []
        tried = self._tried(history)
        if self.learns:
            ranking = self._ranking(history, tried[: wave.start])
            new = waves.rest_of_wave(sample, tried, ranking, end, self.study.sampler == "tpe")
        else:
            new = _untried(sample, tried, end)
        if not new:
            return []
        others = list(islice(replace(sample, count=DESCRIBED_WITH), DESCRIBED_WITH))
        rows = self.rows(history, [*others, *new])
        return rows and rows[len(others) :]

    def foreseen(self, history: History) -> list[NewJob] | None:
        """Return all trials, for a dry run. Random ones stand in for those that will learn."""
        sample, tried = self.sample(history), self._tried(history)
        rows = self.rows(history, [*tried, *_untried(sample, tried)])
        if not (rows and self.learns):
            return rows
        certain = max(len(tried), waves.wave_of(sample, 0).stop)
        return [*rows[:certain], *map(_not_reused, rows[certain:])]

    def _tried(self, history: History) -> list[Recipe]:
        trials = history.listed([self.stage])
        return [_recipe(history, job) for job in trials if job.retry_of is None]

    def _knows(self, history: History, count: int) -> bool:
        """Return whether the first `count` trials can be ranked: with retries and the limit."""
        trials = history.listed([self.stage])
        needed = [job for job in trials if job.retry_of is None][:count]
        needed += [job for job in trials if job.retry_of is not None]
        needed += history.jobs_in_role("reference")
        return not count or all(job.state not in UNFINISHED for job in needed)

    def _ranking(self, history: History, recipes: Sequence[Recipe]) -> list[Recipe]:
        """Rank these recipes by their latest trials, so a retry stands in for what failed."""
        latest = {_recipe(history, job): job for job in history.listed([self.stage])}
        ranked = selection.ranked(history, (latest[recipe] for recipe in recipes))
        return [_recipe(history, trial.jobs[0]) for trial in ranked]


def _recipe(history: History, trial: JobRow) -> Recipe:
    """Return the recipe that was asked for, whichever head or finalist the trial then chose."""
    return parse_job(trial.spec).recipe().varied(history.definition.variation_in(trial.spec))


def _untried(sample: Sample, tried: Sequence[Recipe], end: int | None = None) -> list[Recipe]:
    drawn, taken = list(islice(sample, end)), set(tried)
    return [recipe for recipe in drawn if recipe not in taken][: max(0, len(drawn) - len(tried))]


def _not_reused(job: NewJob) -> NewJob:
    return replace(job, fresh=True, needs=[_not_reused(need) for need in job.needs])
