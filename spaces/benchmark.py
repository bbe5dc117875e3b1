"""A benchmark: methods × seeds × epoch budgets, under one protocol."""

from spaces.experiment import Experiment, Seed
from spaces.jobs import Job
from spaces.method import Method
from spaces.recipe import Recipe
from spaces.settings import Settings, optional


class Entry(Method):
    """A method with the settings that it starts from."""

    label: str
    trials: int = 0  # that chose them, for a study's winner


class Run(Settings):
    experiment: Experiment  # with this run's epochs and shots
    seed: Seed


class Benchmark(Settings):
    entries: list[Entry]
    runs: list[Run]
    tune: int  # trials for each entry, at the largest budget that it was started with
    vary_shots: bool
    test_fingerprint: str | None = optional(None)  # of the test set when it was started

    def fingerprints(self) -> list[str]:
        """Several where the seeds have shots of their own."""
        return [*dict.fromkeys(run.experiment.fingerprint for run in self.runs)]

    def seeds(self) -> list[int]:
        return [*dict.fromkeys(run.seed for run in self.runs)]

    def budgets(self) -> list[int]:
        return sorted({run.experiment.epochs for run in self.runs})

    def runs_of(self, entry: Entry) -> list[Run]:
        needs_training = entry.recipe().needs_training()
        return [run for run in self.runs if run.experiment.epochs or not needs_training]

    def is_tuned(self, entry: Entry, epochs: int) -> bool:
        if entry.recipe().needs_training() and not epochs:
            return False
        # Full data has no images left to validate its new classes on.
        return bool(self.tune) and not entry.trials and not entry.recipe().full_data


def test_jobs(recipe: Recipe, run: Run, objective: str) -> list[Job]:
    """An FSCIL method's sessions follow one another. Joint training's are jobs of their own."""
    common = {
        "experiment": run.experiment,
        "seed": run.seed,
        "split": "test",
        "objective": objective,
    }
    if recipe.part("fscil"):
        return [Job.of(recipe, sessions="all", keep_weights=True, **common)]
    first = Recipe.of(recipe.shared, recipe.in_base_session().techniques)  # it has no new classes
    return [
        Job.of(own, sessions=session, keep_weights=not own.part("head"), **common)
        for session, own in enumerate([first, *[recipe] * (len(run.experiment.task_sizes) - 1)])
    ]


def validation_job(recipe: Recipe, run: Run, objective: str) -> Job | None:
    """None where the last test job gives the validation score too, or where there can be none."""
    last = test_jobs(recipe, run, objective)[-1]
    if last.validates_too() or recipe.full_data:
        return None
    return last.model_copy(
        update={"split": "validation", "sessions": "last", "keep_weights": False}
    )
