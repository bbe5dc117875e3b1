"""The plan of any study, and the jobs of it that are due."""

import math
from collections.abc import Sequence

from search.planning.benchmark_plan import benchmark_plan
from search.planning.fit_plan import fit_plan
from search.planning.search_plan import search_plan
from search.planning.stage import PlannedStage, names_of
from search.results.history import History
from spaces.benchmark import BenchmarkDefinition
from spaces.fit import FitDefinition
from spaces.stage import Stage
from spaces.study import SearchDefinition, StudyDefinition
from storage.creation import Stages
from storage.new_job import NewJob
from storage.schema import SUPPORT, TRIAL


def plan_of(definition: StudyDefinition) -> list[PlannedStage]:
    if isinstance(definition, BenchmarkDefinition):
        return benchmark_plan(definition)
    if isinstance(definition, FitDefinition):
        return fit_plan(definition)
    assert isinstance(definition, SearchDefinition)
    return search_plan(definition)


def due_jobs(history: History, has_grown: bool = False) -> Stages:
    """Return the stages that can begin, and the jobs that stored stages lack, by study.

    `has_grown` says that the definition asks for more than when those stages were stored.
    """
    plan = plan_of(history.definition)
    paced = [stage for stage in plan if stage.schedule and history.has(stage)]
    trials = _next_trials(history, paced)
    # Between two waves a paced stage only looks finished.
    unfinished = names_of(paced) if trials or not history.is_settled() else ()
    due = {name: list(jobs) for name, jobs in trials.items()}
    for stage in plan:
        is_new = not history.has(stage)
        may_grow = stage.replans or (has_grown and stage.samples and not stage.schedule)
        awaited = (other for other in plan if other.name in stage.after)
        busy = {*due, *unfinished}
        is_ready = all(history.has_finished(other) and other.name not in busy for other in awaited)
        if not ((is_new or may_grow) and is_ready):
            continue
        jobs = (stage.schedule.next_trials if stage.schedule else stage.jobs)(history)
        if jobs is not None and ((lacking := missing(history, stage, jobs)) or is_new):
            due.setdefault(stage.name, []).extend(lacking)
    if of_root := due.get(None):  # the baseline runs first, unless it is one of the trials
        keys = {job.key for jobs in due.values() for job in jobs if job.role == TRIAL}
        of_root = [job for job in of_root if job.role == TRIAL or job.key not in keys]
        due[None] = sorted(of_root, key=lambda job: job.role != SUPPORT)
    return due


def _next_trials(history: History, paced: Sequence[PlannedStage]) -> Stages:
    """Return each stage's next wave. Under --time, the stage with the fewest trials gets one."""
    due, unfilled = {}, {stage.name for stage in history.plan if history.count_unqueued(stage)}
    for stage in sorted(paced, key=lambda stage: history.count_settings([stage])):
        goes_on = stage.name in unfilled and not history.is_frozen(stage)
        if stage.schedule and goes_on and (trials := stage.schedule.next_trials(history)):
            due[stage.name] = trials
            if history.seconds_left() < math.inf:
                break
    return due


def missing(history: History, stage: Stage, jobs: Sequence[NewJob]) -> list[NewJob]:
    """Return those of a stage's jobs that are not stored yet."""
    if not history.has(stage):
        return list(jobs)
    if not stage.has_trials:
        stored = {job.key for job in history.jobs}
        return [job for job in jobs if job.key not in stored]
    stored = {job.key for job in history.listed([stage])}
    # The count holds even if the stage would be sampled differently by now.
    return [job for job in jobs if job.key not in stored][: max(0, len(jobs) - len(stored))]
