"""Everything that decides a study's trials and their values."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, get_args

from pydantic import Field

from spaces.benchmark import Benchmark
from spaces.errors import InputError, require_known
from spaces.experiment import Experiment, Seed, Sessions, Split
from spaces.fscil import PrototypeSettings
from spaces.jobs import Job
from spaces.recipe import Recipe
from spaces.settings import Settings, optional
from spaces.space import Space

Objective = Literal["gacc_last", "acc_last", "base_acc", "inc_acc", "harmonic"]
DEFAULT_OBJECTIVE: Objective = "gacc_last"
DEFAULT_TRIALS = 30
DEFAULT_SEED = 1
MAX_TRIALS = 10_000
FRESH_SEEDS = 3

TrialCount = Annotated[int, Field(ge=1, le=MAX_TRIALS)]


class StudyOptions(Settings):
    """What a study searches. Known, and checked, before any data is read."""

    taxonomy: str | None
    method: str | None  # in place of a taxonomy
    trials: TrialCount
    trials_per_method: TrialCount | None
    head: bool  # whether `all` includes the head study
    objective: Objective
    seed: Seed  # of the sampler and of training, as two separate streams
    halving: bool = optional(False)


class StudyDefinition(StudyOptions):
    experiment: Experiment
    space: Space
    benchmark: Benchmark | None = optional(None)  # then `taxonomy` says "benchmark"

    @property
    def confirmation_seeds(self) -> list[int]:
        return [(self.seed + 1 + offset) % 2**32 for offset in range(FRESH_SEEDS)]

    @property
    def test_seeds(self) -> list[int]:
        """Not the confirmation's, on which the winner was picked for doing well."""
        return [(seed + FRESH_SEEDS) % 2**32 for seed in self.confirmation_seeds]

    def budgets(self) -> list[int]:
        return self.benchmark.budgets() if self.benchmark else [self.experiment.epochs]

    def describe(self) -> str:
        return self.experiment.describe(self.budgets())

    def baseline(self) -> Recipe:
        """What the trials are compared with: for an FSCIL method, plain class means."""
        is_fscil = self.method and Recipe.parse(self.method, {}).part("fscil")
        return self.space.recipe([PrototypeSettings] if is_fscil else [], {})

    def trial_job(self, recipe: Recipe) -> Job:
        return self._job(recipe, "last", self.seed, "validation", keep_weights=False)

    def confirmation_jobs(self, recipe: Recipe) -> list[Job]:
        seeds = self.confirmation_seeds
        return [self._job(recipe, "last", seed, "validation", keep_weights=True) for seed in seeds]

    def test_jobs(self, recipe: Recipe, session: int) -> list[Job]:
        recipe = recipe if session else recipe.in_base_session()
        keep = not recipe.part("head")  # a head's weights are those of the job that it needs
        return [self._job(recipe, session, seed, "test", keep) for seed in self.test_seeds]

    def is_comparable(self, other: "StudyDefinition") -> bool:
        """Whether trials of both may be ranked together. Where the images lie does not matter."""
        ours, theirs = (
            s.experiment.model_dump(exclude={"dataset", "joint_data", "weights"})
            for s in (self, other)
        )
        same_start = self.space.standard() == other.space.standard()
        return ours == theirs and same_start and self.objective == other.objective

    def differences(self, asked: "StudyDefinition") -> list[str]:
        ours, theirs = dict(_leaves(self.model_dump())), dict(_leaves(asked.model_dump()))
        return [
            f"{key} is {ours.get(key, 'not set')} there and {theirs.get(key, 'not set')} here"
            for key in ours | theirs
            if ours.get(key) != theirs.get(key)
        ]

    def _job(
        self, recipe: Recipe, sessions: Sessions | int, seed: int, split: Split, keep_weights: bool
    ) -> Job:
        return Job.of(
            recipe,
            experiment=self.experiment,
            sessions=sessions,
            seed=seed,
            split=split,
            objective=self.objective,
            keep_weights=keep_weights,
        )


def check_objective(objective: str) -> None:
    if objective in ("aacc", "gacc"):
        raise InputError(
            f"{objective} is a mean over all sessions, and a trial trains only the last. "
            f"Choose from: {', '.join(get_args(Objective))}."
        )
    require_known("objective", objective, get_args(Objective))


def _leaves(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each value that is set, under the name that a user knows it by."""
    for key, value in tree.items():
        if isinstance(value, Mapping):
            is_grouping = key in ("experiment", "space", "fixed", "changes", "benchmark")
            yield from _leaves(value, prefix if is_grouping else f"{key}.")
        elif value is not None:
            yield prefix + key, value
