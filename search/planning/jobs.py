"""From jobs to the rows that the queue keeps of them."""

from collections.abc import Sequence

from search.planning.optuna_params import describe_trials
from spaces.jobs import Job, Need, WeightsJob
from spaces.recipe import STANDARD, Recipe
from spaces.study import DEFAULT_OBJECTIVE, StudyDefinition
from storage.creation import NewJob
from storage.schema import SUPPORT, TRIAL
from trainers.data.cache import cached_weights
from trainers.data.digits import load_digits
from trainers.preparation import define_experiment


def new_job(role: str, job: Need, searched: dict[str, object] | None = None) -> NewJob:
    needs = [new_job(SUPPORT, need) for need in job.needs()]
    at_hand = cached_weights(job.fingerprint).read_bytes if isinstance(job, WeightsJob) else None
    return NewJob(role, job.model_dump(mode="json"), searched or {}, needs, at_hand)


def trial_jobs(
    study: StudyDefinition, recipes: Sequence[Recipe], with_shared: bool
) -> list[NewJob]:
    described = describe_trials(recipes, study.space, with_shared)
    return [new_job(TRIAL, study.trial_job(r), d) for r, d in zip(recipes, described, strict=True)]


def smoke_job() -> Job:
    """One that takes a moment and cannot fail on a device that works."""
    experiment = define_experiment("digits", load_digits(), epochs=1)
    scoring = {"split": "validation", "objective": DEFAULT_OBJECTIVE}
    return Job.of(
        Recipe.parse(STANDARD, {}), experiment=experiment, sessions="last", seed=1, **scoring
    )
