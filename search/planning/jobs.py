"""From jobs to the rows that the queue keeps of them."""

from collections.abc import Sequence
from dataclasses import replace

from search.planning.optuna_params import describe_trials
from search.planning.stage import PlannedStage
from spaces.jobs import Job, Need, WeightsJob
from spaces.recipe import Recipe
from spaces.stage import Purpose
from spaces.study import OBJECTIVES, StudyDefinition
from storage.new_job import NewJob, job_key
from storage.schema import SUPPORT, TRIAL
from storage.studies import Json
from trainers.data.cached_weights import cached_weights


def new_job(study: StudyDefinition, role: str, job: Need, searched: Json | None = None) -> NewJob:
    spec = job.model_dump(mode="json")
    if isinstance(job, WeightsJob):
        return NewJob(role, spec, artifact=lambda: cached_weights(job.fingerprint).read_bytes())
    needs = [new_job(study, SUPPORT, need) for need in job.needs()]
    row = NewJob(role, spec, searched or {}, needs, fresh=study.fresh)
    if not isinstance(job, Job):
        return row
    # Unless it tunes, the objective only picks a job's value.
    objectives = () if job.is_tuned else OBJECTIVES
    aliases = [job_key(spec | {"objective": objective}) for objective in objectives]
    return replace(row, aliases=aliases, takes_twin=True)


def trial_jobs(
    study: StudyDefinition, recipes: Sequence[Recipe], with_shared: bool
) -> list[NewJob]:
    described = describe_trials(recipes, study.space, with_shared, study.experiment)
    return [
        new_job(study, TRIAL, study.trial_job(recipe), searched)
        for recipe, searched in zip(recipes, described, strict=True)
    ]


def reference_stages(study: StudyDefinition) -> list[PlannedStage]:
    """Return the stage that trains what --max-base-drop is measured from, if it is given."""

    def jobs(_: object) -> list[NewJob]:
        return [new_job(study, SUPPORT, job) for job in study.references()]

    stage = PlannedStage(None, "baseline", Purpose.BASELINE, replans=True, jobs=jobs)
    return [stage] if study.base_limit else []
