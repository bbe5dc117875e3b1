"""`--dry-run`: a search's stages, their trainings and their time, from a short timed probe."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from search.analysis.history import History
from search.analysis.selection import FIRST_RUNG, TOP_TRIALS
from search.planning.benchmark_jobs import benchmark_stages, runs_of
from search.planning.benchmarks import merged
from search.planning.orchestrator import Plan
from search.planning.stages import first_stages
from search.planning.tuning import chosen_recipe, tuning_stage
from spaces.jobs import AnyJob, HeadTrial, parse_job
from spaces.recipe import PAPER_TAXONOMIES
from spaces.study import FRESH_SEEDS
from storage.creation import NewJob, job_key
from storage.database import Database
from storage.schema import TRIAL, UNFINISHED
from storage.studies import reusable_keys
from trainers.engine.hardware import configure_device
from trainers.probe import Probe


@dataclass(frozen=True)
class StageCost:
    stage: str
    trials: int
    trainings: int  # generators and the baseline included
    seconds: float


class _Costing:
    """Counts each job once, however many need it."""

    def __init__(self, plan: Plan, device: str, finished: Iterable[str] = ()) -> None:
        study = plan.definition
        configure_device(device, threads=1)
        self.probe = Probe(plan.dataset, study.trial_job(study.space.standard()), device)
        self.counted = set(finished)

    def of(self, stage: str, jobs: Sequence[NewJob]) -> StageCost:
        trainings, trials = self._trainings(jobs), sum(job.role == TRIAL for job in jobs)
        return StageCost(stage, trials, len(trainings), sum(map(self.probe.seconds, trainings)))

    def _trainings(self, jobs: Iterable[NewJob]) -> list[AnyJob]:
        found = []
        for job in jobs:
            if job.key not in self.counted and not job.artifact:
                self.counted.add(job.key)
                found += [*self._trainings(job.needs), parse_job(job.spec)]
        return [job for job in found if not isinstance(job, HeadTrial)]


def estimate_benchmark(
    db: Database, plan: Plan, stored: History | None, device: str
) -> list[StageCost]:
    """What is left to run of each method. One that is yet to be tuned is costed as it starts."""
    study = merged(plan.name, stored.definition, plan.definition) if stored else plan.definition
    assert study.benchmark is not None
    finished = reusable_keys(db) if db.has_tables() else []
    if stored:
        finished += [job_key(job.spec) for job in stored.jobs if job.state not in UNFINISHED]
    costing, tuning = _Costing(plan, device, finished), benchmark_stages(study, None)
    costs = []
    for entry in study.benchmark.entries:
        recipe = chosen_recipe(stored, entry) if stored else entry.recipe()
        jobs = [*tuning.get(tuning_stage(entry), []), *runs_of(study, entry, recipe)]
        costs.append(costing.of(entry.label, jobs))
    return [cost for cost in costs if cost.trainings]


def estimate_stages(plan: Plan, device: str) -> list[StageCost]:
    """Recipes that are yet to be chosen are costed as the paper's, a dear one."""
    study, costing = plan.definition, _Costing(plan, device)
    probe = costing.probe

    def known(stage: str | None, jobs: Sequence[NewJob]) -> StageCost:
        has_trials = any(job.role == TRIAL for job in jobs)
        own_name = str(study.method or study.taxonomy) if has_trials else "baseline"
        return costing.of(stage or own_name, jobs)

    costs = [cost for stage, jobs in plan.stages.items() if (cost := known(stage, jobs)).trainings]
    if study.halving:
        costs = [_with_later_rungs(cost) if cost.trials else cost for cost in costs]
    if study.taxonomy != "all":
        return costs

    dear = probe.seconds(study.trial_job(study.space.paper_recipe()))
    plain = probe.seconds(study.trial_job(study.space.standard()))

    def assumed(stage: str, trials: int, dear_ones: int, plain_ones: int) -> StageCost:
        return StageCost(
            stage, trials, dear_ones + plain_ones, dear_ones * dear + plain_ones * plain
        )

    combination = assumed("combination", study.trials, study.trials, 0)
    if study.halving:
        combination = _with_later_rungs(replace(combination, seconds=combination.seconds / 9))
    later_sessions = len(study.experiment.task_sizes) - 1
    costs += [
        combination,
        assumed("confirmation", 0, (TOP_TRIALS + 1) * FRESH_SEEDS, FRESH_SEEDS),
    ]
    if study.head:
        heads = first_stages(study.model_copy(update={"taxonomy": "head"}), [])[None]
        costs.append(assumed("head", sum(job.role == TRIAL for job in heads), 0, 0))
    # Dear: the winner's sessions, the paper's recipe and the head study's other pick.
    # Plain: the winner's session 0, and standard training untuned and tuned.
    return [
        *costs,
        assumed("test", 0, (later_sessions + 1 + study.head) * FRESH_SEEDS, 3 * FRESH_SEEDS),
        assumed("ablation", 0, 0, len(PAPER_TAXONOMIES) * FRESH_SEEDS),
    ]


def _with_later_rungs(first: StageCost) -> StageCost:
    second = math.ceil(first.trials / 3)
    last = min(TOP_TRIALS, second)
    seconds = first.seconds * (1 + (3 * second + 9 * last) / first.trials)
    stage = first.stage.removesuffix(FIRST_RUNG).rstrip("-") or "rungs"
    return StageCost(stage, first.trials, first.trainings + second + last, seconds)
