"""`--dry-run`: what a plan has left to train, and how long that takes, from a short timed probe.

The plan's own stages make their jobs from made-up results, so a new stage needs no code here.
"""

import math
import uuid
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from search.planning.capacity import count_fitting
from search.planning.plans import missing, plan_of
from search.planning.stage import PlannedStage
from search.records import Cost, StageCost
from search.results.history import History
from spaces.jobs import AnyJob, is_training, parse_job
from storage.database import Database
from storage.new_job import NewJob
from storage.reuse import FinishedJobs, has_model
from storage.schema import COMPLETE, TRIAL, UNFINISHED
from storage.studies import JobRow, StudyRow
from trainers.data.dataset import Dataset
from trainers.engine.hardware import training_on
from trainers.run.costs import COMMAND_START, WORKER_START
from trainers.run.footprint import memory_bytes, relative_work, stored_bytes
from trainers.run.probe import Probe


def estimate(
    db: Database, history: History, dataset: Dataset, devices: Sequence[str], free_bytes: int | None
) -> Cost:
    study, plan = history.definition, plan_of(history.definition)
    work = _Work(history, FinishedJobs(db.read if db.has_tables() else lambda query: []))
    costs, busy, every = dict[str, StageCost](), set[str](), list[AnyJob]()
    sizes: list[int] = []
    elapsed = 0.0  # on the clock, with all the workers that memory holds
    with training_on(devices[0], threads=1):
        probe = Probe(dataset, study.trial_job(study.space.standard()), devices[0])
        for place, stage in enumerate(plan):
            # Paced stages that run side by side share the time.
            sharing = sum(bool(s.schedule) and s.after == stage.after for s in plan[place:])
            until = elapsed + (history.seconds_left() - elapsed) / max(1, sharing)
            jobs, left, seconds = list[NewJob](), list[AnyJob](), 0.0
            for job in stage.jobs(history) or []:
                if len(jobs) >= _certain(history, stage) and elapsed >= until:
                    break
                jobs.append(job)
                for unrun in work.left([job]):
                    left.append(unrun)
                    taken = probe.seconds(unrun) * relative_work(unrun.experiment, study.experiment)
                    seconds += taken
                    sizes.append(memory_bytes(unrun))
                    elapsed += taken / max(1, count_fitting(len(devices), sizes[-1], free_bytes))
            trials = sum(job.role == TRIAL for job in jobs) if stage.samples else 0
            before = costs.get(stage.label, StageCost(stage="", trials=0, trainings=0, seconds=0))
            costs[stage.label] = StageCost(
                stage=stage.label,
                trials=before.trials + trials,
                trainings=before.trainings + sum(map(is_training, left)),
                seconds=before.seconds + seconds,
            )
            busy |= {stage.label} if left else set()
            every += left
            history = _with_guessed_results(history, stage, jobs)
    stages = tuple(cost for label, cost in costs.items() if label in busy)
    workers = round(sum(cost.seconds for cost in stages) / elapsed) if elapsed else len(devices)
    test_images = len(dataset.read_test()) if study.test_fingerprint else 0
    return Cost(
        stages=stages,
        devices=tuple(devices[:workers]),
        reused=work.reused,
        start_seconds=COMMAND_START + WORKER_START if stages else 0.0,
        memory_bytes=max(sizes, default=0),
        database_bytes=stored_bytes(every, test_images),
    )


def _certain(history: History, stage: PlannedStage) -> float:
    """Count the stage's jobs that run however little of --time is left."""
    return (
        max(stage.schedule.at_least, history.count_settings([stage]))
        if stage.schedule
        else math.inf
    )


class _Work:
    """Counts each job once, however many need it, and by the rules by which it would be queued."""

    def __init__(self, history: History, finished: FinishedJobs) -> None:
        self.finished, self.reused = finished, 0
        self.stored = {job.key for job in history.jobs if has_model(job.result)}
        # For each job that is finished or counted, whether another can build on it.
        self.counted = {
            job.key: has_model(job.result) for job in history.jobs if job.state not in UNFINISHED
        }

    def left(self, jobs: Iterable[NewJob], are_needs: bool = False) -> Iterator[AnyJob]:
        for job in jobs:
            is_met = self.counted.get(job.key) if are_needs else job.key in self.counted
            if is_met or job.artifact:
                continue
            if job.key not in self.stored:
                if are_needs and self.finished.builder_of(job):
                    continue
                if twin := self.finished.twin_of(job, are_needs):
                    self.counted[job.key] = has_model(twin[1]["result"])
                    self.reused += 1
                    continue
            self.counted[job.key] = True
            yield from self.left(job.needs, are_needs=True)
            yield parse_job(job.spec)


def _with_guessed_results(history: History, stage: PlannedStage, jobs: Sequence[NewJob]) -> History:
    """Assume that later trials score higher, and that the paper's recipe, a dear one, wins."""
    new, studies = missing(history, stage, jobs), list(history.studies)
    if not history.has(stage):
        studies.append(StudyRow(uuid.uuid4(), "", uuid.uuid4(), stage.name, {}, False, None))
    study = next(study for study in studies if study.stage == stage.name)
    rows = [*history.jobs, *(JobRow(0, study.id, job.role, 0, job.spec, job.key) for job in new)]
    paper = history.definition.space.paper_recipe().to_params()

    def guessed(place: int, job: JobRow) -> JobRow:
        is_winner = job.role != TRIAL and job.spec.get("params") == paper
        return replace(job, state=COMPLETE, value=100 if is_winner else place / 10**6)

    rows = [guessed(*row) if row[1].state in UNFINISHED else row[1] for row in enumerate(rows)]
    return replace(history, studies=studies, jobs=rows)
