"""Which jobs a benchmark has: each entry's trials, if it is tuned, and then its test runs."""

from collections.abc import Iterator
from dataclasses import replace

from search.analysis.history import History
from search.planning.jobs import new_job, trial_jobs
from search.planning.tuning import chosen_recipe, tuning_stage
from spaces.benchmark import Entry, test_jobs, validation_job
from spaces.jobs import Job
from spaces.recipe import Recipe
from spaces.sampling import sample_methods
from spaces.study import StudyDefinition
from storage.creation import NewJob, Stages
from storage.schema import REPEAT


def benchmark_stages(study: StudyDefinition, settled: History | None) -> Stages:
    """A tuned entry's runs are known only from a history in which all its trials have finished."""
    assert study.benchmark is not None
    stages: dict[str | None, list[NewJob]] = {None: []}
    for entry in study.benchmark.entries:
        if settled is None and study.benchmark.is_tuned(entry, study.experiment.epochs):
            stages[tuning_stage(entry)] = _trials(study, entry)
            continue
        recipe = chosen_recipe(settled, entry) if settled else entry.recipe()
        stages[None] += runs_of(study, entry, recipe)
    return stages


def runs_of(study: StudyDefinition, entry: Entry, recipe: Recipe) -> Iterator[NewJob]:
    assert study.benchmark is not None
    for run in study.benchmark.runs_of(entry):
        for job in test_jobs(recipe, run, study.objective):
            yield _reusing(job, study.benchmark.test_fingerprint)
        if apart := validation_job(recipe, run, study.objective):
            yield _reusing(apart, None)


def _reusing(job: Job, scored_on: str | None) -> NewJob:
    """A job's key leaves the test images out, so an equal job may have been scored on others."""
    return replace(
        new_job(REPEAT, job), accepts_twin=lambda result: scored_on in (None, result["scored_on"])
    )


def _trials(study: StudyDefinition, entry: Entry) -> list[NewJob]:
    """The first has the entry's own settings."""
    own = study.model_copy(
        update={"space": study.space.model_copy(update={"dataset_defaults": entry.params})}
    )
    techniques = [*map(type, entry.recipe().techniques)]
    recipes = sample_methods(own.space, [techniques], study.trials, study.seed)
    return trial_jobs(own, recipes, with_shared=not techniques)
