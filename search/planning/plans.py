"""The plan of any stored study, the jobs of it that are due, and reading a study with its plan."""

import math
from collections import defaultdict
from collections.abc import Sequence

from search.planning.benchmark_plan import benchmark_plan
from search.planning.fit_plan import fit_plan
from search.planning.search_plan import search_plan
from search.results.history import History
from search.results.results import StudyResults
from search.results.selection import Scored
from search.results.stage import Stage
from search.results.studies import require_study
from search.results.verdict import parse_verdict
from spaces.benchmark import BenchmarkDefinition
from spaces.definitions import parse_definition
from spaces.errors import InputError
from spaces.fit import FitDefinition
from spaces.study import SearchDefinition, StudyDefinition
from storage.activity import list_attempts
from storage.creation import Stages
from storage.database import Database
from storage.new_job import NewJob, job_key
from storage.schema import SUPPORT, TRIAL
from storage.studies import StudyRow, list_jobs, studies_of_search


def plan_of(definition: StudyDefinition, earlier: Sequence[Scored] = ()) -> list[Stage]:
    if isinstance(definition, BenchmarkDefinition):
        return benchmark_plan(definition)
    if isinstance(definition, FitDefinition):
        return fit_plan(definition)
    assert isinstance(definition, SearchDefinition)
    return search_plan(definition, earlier)


def read_history(db: Database, study: StudyRow) -> History:
    """Read the whole search that this study belongs to."""
    studies = studies_of_search(db, study.root_id)
    if not studies:
        raise InputError(f"The study {study.name!r} has been deleted.")
    known = {stage.id for stage in studies}
    # A worker may add a stage between the two reads.
    jobs = [job for job in list_jobs(db, studies[0]) if job.study_id in known]
    attempts = defaultdict(list)
    for attempt in list_attempts(db, studies[0]):
        attempts[attempt.job_id].append(attempt)
    definition = parse_definition(studies[0].definition)
    return History(definition, plan_of(definition), studies, jobs, attempts)


def read_results(db: Database, name: str) -> StudyResults:
    study = require_study(db, name)
    history = read_history(db, study)
    stored = None if study.stage else history.root.verdict
    return StudyResults(history, study, parse_verdict(stored) if stored else None)


def due_jobs(history: History, has_grown: bool = False) -> Stages:
    """Return the stages that can begin, and the jobs that stored stages lack, by study.

    `has_grown` says that the definition asks for more than when those stages were stored.
    """
    paced = [stage for stage in history.plan if stage.pace and history.has(stage)]
    if paced and ((trials := _next_trials(history, paced)) or not history.is_settled()):
        return trials
    due: dict[str | None, list[NewJob]] = {}
    for stage in history.plan:
        is_new = not history.has(stage)
        may_grow = stage.replans or (has_grown and stage.samples and not stage.pace)
        is_ready = all(history.has_finished(own) and own.name not in due for own in stage.after)
        if not ((is_new or may_grow) and is_ready):
            continue
        jobs = (stage.pace.next_trials if stage.pace else stage.jobs)(history)
        if jobs is not None and ((lacking := missing(history, stage, jobs)) or is_new):
            due.setdefault(stage.name, []).extend(lacking)
    if own := due.get(None):  # the baseline runs first, unless it is one of the trials
        keys = {job.key for jobs in due.values() for job in jobs if job.role == TRIAL}
        own = [job for job in own if job.role == TRIAL or job.key not in keys]
        due[None] = sorted(own, key=lambda job: job.role != SUPPORT)
    return due


def _next_trials(history: History, paced: Sequence[Stage]) -> Stages:
    """Return each stage's next wave. Under --time, the stage with the fewest trials gets one."""
    due = {}
    for stage in sorted(paced, key=lambda own: history.count_settings([own])):
        goes_on = history.count_unqueued(stage) and not history.is_frozen(stage)
        if stage.pace and goes_on and (trials := stage.pace.next_trials(history)):
            due[stage.name] = trials
            if history.seconds_left() < math.inf:
                break
    return due


def missing(history: History, stage: Stage, jobs: Sequence[NewJob]) -> list[NewJob]:
    """Return those of a stage's jobs that are not stored yet."""
    if not history.has(stage):
        return list(jobs)
    if not stage.has_trials:
        return [job for job in jobs if not history.find(job.spec)]
    stored = {job_key(job.spec) for job in history.listed([stage])}
    # The count holds even if the stage would be sampled differently by now.
    return [job for job in jobs if job.key not in stored][: max(0, len(jobs) - len(stored))]
