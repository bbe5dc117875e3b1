"""A benchmark: methods × epoch budgets × seeds × class orders × shot draws, under one protocol."""

from itertools import product
from typing import Literal, Self

from pydantic import Field

from spaces.errors import InputError
from spaces.experiment import Experiment
from spaces.recipe import Recipe
from spaces.runs import Run
from spaces.settings import Params
from spaces.stored_recipe import StoredRecipe
from spaces.study import StudyDefinition

WINNER_OF = "study:"
# What may differ between the runs of one benchmark, or between it and a study whose winner it has.
AXES = {"epochs", "dataset", "weights"}
MAX_RUNS = 10_000


class BenchmarkMethod(StoredRecipe):
    """A method with the settings that it starts from."""

    label: str
    trials: int = 0  # for a study's winner: how many trials chose it
    epochs: int | None = None  # its own budget, in place of the benchmark's
    fixed: Params = Field(default_factory=dict)  # the settings in its label, which tuning leaves

    @property
    def is_winner(self) -> bool:
        return self.label.startswith(WINNER_OF)


class BenchmarkDefinition(StudyDefinition):
    """Its `experiment` and `seed` are those of tuning, at the largest budget it started with."""

    kind: Literal["benchmark"] = "benchmark"
    methods: list[BenchmarkMethod]
    runs: list[Run]  # by budget and seed. Each is repeated in every order and on every draw
    tune: int  # trials for each method
    vary_shots: bool  # each seed's run has a draw of its own, in place of `shot_draws`
    class_orders: int = 1
    reorders_base: bool = False
    shot_draws: int = 1
    ladder: str | None = None  # the label of the row that its ladder climbs to

    def seeds_have_own_shots(self) -> bool:
        return len({(r.experiment.fingerprint, r.experiment.shot_draw) for r in self.runs}) > 1

    def repeats(self) -> dict[str, int]:
        return self.model_dump(include={"class_orders", "shot_draws"}, exclude_defaults=True)

    def describe_repeats(self) -> str:
        moved = "all classes" if self.reorders_base else "the new classes alone"
        nouns = {"class_orders": f"orders of {moved}", "shot_draws": "draws of the shots"}
        parts = [f"{count} {nouns[axis]}" for axis, count in self.repeats().items()]
        text = f" It has {' and '.join(parts)}." if parts else ""
        is_rearranged = parts or any(run.experiment.is_rearranged for run in self.runs)
        if self.experiment.standard_split and is_rearranged:
            text += " With other shots or class orders, this is a non-standard split."
        return text

    def count_runs(self) -> int:
        return len(self.methods) * len(self.runs) * self.class_orders * self.shot_draws

    def fingerprints(self) -> list[str]:
        return list(dict.fromkeys(run.experiment.fingerprint for run in self.runs))

    def joint_experiments(self) -> list[Experiment]:
        joint = [method for method in self.methods if not method.recipe().part("fscil")]
        tuning = [self.tuning_of(method).experiment for method in joint if self.is_tuned(method)]
        return [*tuning, *(run.experiment for method in joint for run in self.runs_of(method))]

    def seeds(self) -> list[int]:
        return list(dict.fromkeys(run.seed for run in self.runs))

    def budgets(self) -> list[int]:
        return sorted({run.experiment.epochs for run in self.runs})

    def runs_of(self, method: BenchmarkMethod) -> list[Run]:
        needs_training = method.recipe().needs_training()
        return [r for r in self.runs_at(method.epochs) if r.experiment.epochs or not needs_training]

    def runs_at(self, own_budget: int | None) -> list[Run]:
        moved = (
            run.model_copy(update={"experiment": run.experiment.at_budget(own_budget)})
            for run in self.runs
        )
        distinct = {(run.experiment.epochs, run.seed): run for run in moved}.values()
        orders, draws = range(1, self.class_orders + 1), range(1, self.shot_draws + 1)
        return [self._repeated(run, *place) for place in product(orders, draws) for run in distinct]

    def _repeated(self, run: Run, class_order: int, shot_draw: int) -> Run:
        experiment = run.experiment.in_order(class_order, self.reorders_base)
        experiment = experiment if self.vary_shots else experiment.with_draw(shot_draw)
        return run.model_copy(update={"experiment": experiment})

    def tuning_of(self, method: BenchmarkMethod) -> Self:
        """Return the study that samples and scores this method's trials."""
        starting = {"dataset_defaults": method.params, "fixed": self.space.fixed | method.fixed}
        space = self.space.model_copy(update=starting)
        experiment = self.experiment.at_budget(method.epochs)
        return self.model_copy(update={"space": space, "experiment": experiment})

    def ladder_to(self, method: BenchmarkMethod, recipe: Recipe) -> dict[str, Recipe]:
        """Return the steps up to a method's tested recipe, if the ladder climbs to that method."""
        return self.ladder_up_to(recipe) if method.label == self.ladder else {}

    def is_tuned(self, method: BenchmarkMethod) -> bool:
        recipe = method.recipe()
        can_run = self.tuning_of(method).experiment.epochs or not recipe.needs_training()
        # Full data has no images left to validate its new classes on.
        return bool(self.tune and can_run and not method.is_winner and not recipe.full_data)

    def continued_by(self, asked: StudyDefinition, name: str) -> Self:
        if not isinstance(asked, BenchmarkDefinition):
            raise InputError(f"{name!r} is a benchmark. Give another --name.")
        self._check_reuse(asked, name)
        self._check_images(asked, name)
        if self.test_fingerprint != asked.test_fingerprint:
            raise InputError(
                f"The benchmark {name!r} was scored on other test images than these. "
                "Give another --name."
            )
        axes = {axis: getattr(self.experiment, axis) for axis in AXES}
        aligned = asked.model_copy(update={"experiment": asked.experiment.model_copy(update=axes)})
        if self.vary_shots and asked.shot_draws > 1:
            raise InputError(
                f"Each seed of {name!r} has its own shots, so it takes no --shot-draws. Add "
                "--seeds for more draws, or give another --name."
            )
        growing = ("class_orders", "reorders_base", "shot_draws")
        differences = self._differences(aligned, ignored={"methods", "runs", "ladder", *growing})
        methods = {method.label: method for method in self.methods}
        for method in asked.methods:
            stored = methods.setdefault(method.label, method)
            if method.is_winner and stored.params != method.params:  # the others keep theirs
                differences.append(f"{method.label} has other settings there")
        if self.ladder and asked.ladder not in (None, self.ladder):
            differences.append(f"its ladder climbs to {self.ladder}")
        if differences:
            raise InputError(
                f"The benchmark {name!r} exists with other settings: {'; '.join(differences)}. "
                "Repeat its settings to add to it, or give another --name."
            )

        runs = {(run.experiment.epochs, run.seed): run for run in self.runs}
        place = {axis: axes[axis] for axis in AXES - {"epochs"}}
        for run in asked.runs:
            moved = run.model_copy(update={"experiment": run.experiment.model_copy(update=place)})
            runs.setdefault((run.experiment.epochs, run.seed), moved)
        used = {plugin for method in methods.values() for plugin in method.plugins}
        plugins = {n: o for n, o in (asked.plugins | self.plugins).items() if n in used}
        grown = self.model_copy(
            update={
                "methods": list(methods.values()),
                "runs": list(runs.values()),
                "plugins": plugins,
                **{field: max(getattr(self, field), getattr(asked, field)) for field in growing},
                "ladder": self.ladder or asked.ladder,
            }
        )
        if grown.count_runs() > max(MAX_RUNS, self.count_runs()):
            raise InputError(
                f"A benchmark has at most {MAX_RUNS} runs, and {name!r} would then have "
                f"{grown.count_runs()}."
            )
        return grown
