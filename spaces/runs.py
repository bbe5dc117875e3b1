"""One seed of one experiment, and the jobs that score a recipe on it."""

from spaces.experiment import Experiment, Seed, Sessions, Split
from spaces.jobs import BaseLimit, Job
from spaces.recipe import Recipe
from spaces.settings import Settings


class Run(Settings):
    experiment: Experiment  # with this run's epochs and shots
    seed: Seed
    base_limit: BaseLimit | None = None
    test_fingerprint: str | None = None

    def job(
        self,
        recipe: Recipe,
        objective: str,
        split: Split,
        sessions: Sessions | int = "last",
        keep_weights: bool = False,
    ) -> Job:
        job = Job.of(
            recipe,
            experiment=self.experiment,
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
        first = Recipe.of(recipe.shared, recipe.in_base_session().techniques)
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
