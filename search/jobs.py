"""From jobs to the rows that the queue keeps of them."""

from collections.abc import Sequence

from search.optuna_params import describe_trials
from spaces.jobs import Need, WeightsJob
from spaces.recipe import Recipe
from spaces.study import StudyDefinition
from storage.creation import NewJob
from storage.schema import SUPPORT, TRIAL
from trainers.data.cache import cached_weights


def new_job(role: str, job: Need, searched: dict[str, object] | None = None) -> NewJob:
    needs = [new_job(SUPPORT, need) for need in job.needs()]
    at_hand = cached_weights(job.fingerprint).read_bytes if isinstance(job, WeightsJob) else None
    return NewJob(role, job.model_dump(mode="json"), searched or {}, needs, at_hand)


def trial_jobs(
    study: StudyDefinition, recipes: Sequence[Recipe], with_shared: bool
) -> list[NewJob]:
    described = describe_trials(recipes, study.space, with_shared)
    return [new_job(TRIAL, study.trial_job(r), d) for r, d in zip(recipes, described, strict=True)]
