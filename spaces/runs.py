"""One seed of one experiment, and the jobs that score a recipe on it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple, Self

from spaces.experiment import Experiment, Seed, Sessions, Split
from spaces.jobs import BaseLimit, Job
from spaces.recipe import Recipe
from spaces.settings import Settings
from spaces.variation import Variation


class Replicate(NamedTuple):
    """What tells a run from the others of its row."""

    seed: int
    class_order: int = 1
    shot_draw: int = 1

    @classmethod
    def of_job(cls, spec: Mapping[str, Any]) -> Self:
        """Read it from a stored job. A head trial averages its seeds, and counts as one run."""
        experiment = spec["experiment"]
        return cls(spec.get("seed", 0), experiment["class_order"], experiment["shot_draw"])


class Run(Settings):
    experiment: Experiment  # with this run's epochs, class order and shots
    seed: Seed
    base_limit: BaseLimit | None = None
    test_fingerprint: str | None = None

    @property
    def replicate(self) -> Replicate:
        return Replicate(self.seed, self.experiment.class_order, self.experiment.shot_draw)

    def job(
        self,
        recipe: Recipe,
        objective: str,
        split: Split,
        sessions: Sessions | int = "last",
        keep_weights: bool = False,
    ) -> Job:
        job = Job.of(
            recipe.varied(Variation()),  # a job has it in its experiment, so any study can reuse it
            experiment=recipe.variation.applied_to(self._experiment_of(recipe, split, sessions)),
            sessions=sessions,
            seed=self.seed,
            split=split,
            objective=objective,
            keep_weights=keep_weights,
            base_limit=self.base_limit if recipe.is_tuned() else None,
            test_fingerprint=self.test_fingerprint if split == "test" else None,
        )
        reference = self.base_limit and self.base_limit.reference(self.experiment, objective)
        # The limit's reference is the same training, and is not run twice.
        kept = job.model_copy(update={"keep_weights": True})
        return kept if kept == reference else job

    def test_jobs(self, recipe: Recipe, objective: str) -> list[Job]:
        """Return one job for an FSCIL method, and one for each session of joint training."""
        if recipe.part("fscil"):
            return [self.job(recipe, objective, "test", "all", keep_weights=True)]
        # Session 0 has no new classes, so it is the same with full data.
        first = replace(recipe.serving_base_session(), full_data=False)
        recipes = [first, *(recipe for _ in self.experiment.task_sizes[1:])]
        # A head's weights are those of the job that it needs.
        return [
            self.job(each, objective, "test", session, keep_weights=not each.fits_on_features())
            for session, each in enumerate(recipes)
        ]

    def scoring_jobs(self, recipe: Recipe, objective: str) -> list[Job]:
        """Return its test jobs, and a validation job unless the last of them validates too."""
        jobs = self.test_jobs(recipe, objective)
        if recipe.full_data or jobs[-1].validates_too():  # full data leaves no validation images
            return jobs
        # A tuned recipe's test jobs read its choices, so this is the job that they need.
        return [*jobs, self.job(recipe, objective, "validation", keep_weights=recipe.is_tuned())]

    def _experiment_of(self, recipe: Recipe, split: Split, sessions: Sessions | int) -> Experiment:
        """Leave out the chance that a job does not meet, so that runs share that job."""
        if sessions == 0:
            return self.experiment.of_base_session()
        if split == "validation":
            return self.experiment.of_validation()
        return self.experiment.with_draw(1) if recipe.full_data else self.experiment
