"""From jobs to the rows that the queue keeps of them."""

from collections.abc import Sequence
from dataclasses import replace

from search.planning.optuna_params import describe_trials
from search.results.stage import Purpose, Stage
from spaces.jobs import Job, Need, WeightsJob
from spaces.recipe import Recipe
from spaces.study import OBJECTIVES, StudyDefinition
from storage.new_job import NewJob, job_key
from storage.schema import SUPPORT, TRIAL
from storage.studies import Json
from trainers.data.cache import cached_weights


def new_job(study: StudyDefinition, role: str, job: Need, searched: Json | None = None) -> NewJob:
    spec = job.model_dump(mode="json")
    if isinstance(job, WeightsJob):
        return NewJob(role, spec, artifact=cached_weights(job.fingerprint).read_bytes)
    needs = [new_job(study, SUPPORT, need) for need in job.needs()]
    # The fingerprint tells whether the first reading of these images gave the same.
    first_read = {key: value for key, value in spec["experiment"].items() if key != "reading"}
    alike = (
        [spec] if first_read == spec["experiment"] else [spec, spec | {"experiment": first_read}]
    )
    row = NewJob(
        role, spec, searched or {}, needs, aliases=[*map(job_key, alike[1:])], fresh=study.fresh
    )
    if not isinstance(job, Job):
        return row
    # Unless it tunes, the objective only picks a job's value. The key leaves out the test images.
    objectives = [job.objective] if job.recipe().is_tuned() else OBJECTIVES
    return replace(
        row,
        aliases=[job_key(own | {"objective": other}) for own in alike for other in objectives],
        accepts_twin=lambda twin: (
            job.split != "test" or twin["scored_on"] == study.test_fingerprint
        ),
    )


def trial_jobs(
    study: StudyDefinition, recipes: Sequence[Recipe], with_shared: bool
) -> list[NewJob]:
    described = describe_trials(recipes, study.space, with_shared, study.experiment)
    return [
        new_job(study, TRIAL, study.trial_job(recipe), searched)
        for recipe, searched in zip(recipes, described, strict=True)
    ]


def reference_stages(study: StudyDefinition) -> list[Stage]:
    """Return the stage that trains what --max-base-drop is measured from, if it is given."""

    def jobs(_: object) -> list[NewJob]:
        return [new_job(study, SUPPORT, job) for job in study.references()]

    return [Stage(None, "baseline", Purpose.BASELINE, jobs, replans=True)] * bool(study.base_limit)
