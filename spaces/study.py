"""Everything that decides a study's jobs and their results: what is stored when it starts."""

from collections.abc import Collection, Iterator, Mapping
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import Field

from spaces import registry
from spaces.errors import InputError, require_known
from spaces.experiment import DataOptions, Experiment, Seed
from spaces.fscil import PrototypeSettings
from spaces.heads import EXTENDED_HEADS
from spaces.jobs import BaseLimit, Job, Points
from spaces.recipe import Recipe, obstacle
from spaces.registry import PluginOrigin
from spaces.runs import Run
from spaces.settings import Settings, Technique, optional
from spaces.space import Space

Objective = Literal["gacc_last", "acc_last", "base_acc", "inc_acc", "harmonic"]
OBJECTIVES: tuple[Objective, ...] = get_args(Objective)
DEFAULT_OBJECTIVE: Objective = "gacc_last"
Sampler = Literal["random", "tpe"]
DEFAULT_TRIALS = 30
DEFAULT_SEED = 1
MAX_TRIALS = 10_000
FRESH_SEEDS = 3
PACE = ("sampler", "seconds", "sizes", "slots")

TrialCount = Annotated[int, Field(ge=1, le=MAX_TRIALS)]


class StudyDefinition(Settings):
    """What a search and a benchmark have in common."""

    objective: Objective
    seed: Seed  # of the sampler and of the trials' training, as two separate streams
    experiment: Experiment
    space: Space
    test_fingerprint: str | None = optional(None)  # of the test set when it was started
    untested: tuple[str, ...] = optional(())  # the classes that it had no images of
    plugins: dict[str, PluginOrigin] = optional({})
    fresh: bool = optional(False)  # whether it trains what other studies have trained already
    max_base_drop: Points | None = optional(None)
    revised: bool = optional(False)  # whether it was started without --as-published

    @property
    def base_limit(self) -> BaseLimit | None:
        if self.max_base_drop is None:
            return None
        return BaseLimit(points=self.max_base_drop, standard=self.space.standard().to_params())

    def run(self, seed: int) -> Run:
        return Run(experiment=self.experiment, seed=seed, base_limit=self.base_limit)

    def references(self) -> list[Job]:
        """List the standard trainings that the limit is measured from, one for each experiment."""
        if not (limit := self.base_limit):
            return []
        return [limit.reference(e, self.objective) for e in dict.fromkeys(self.joint_experiments())]

    def joint_experiments(self) -> list[Experiment]:
        """List the experiments in which it trains jointly."""
        raise NotImplementedError

    def budgets(self) -> list[int]:
        return [self.experiment.epochs]

    def fingerprints(self) -> list[str]:
        return [self.experiment.fingerprint]

    def describe(self) -> str:
        left_out = f" Not in the test set, and so not in test scores: {', '.join(self.untested)}."
        return self.experiment.describe(self.budgets()) + (left_out if self.untested else "")

    def trial_job(self, recipe: Recipe) -> Job:
        return self.run(self.seed).job(recipe, self.objective, "validation")

    def require_plugins(self, only: Collection[str] | None = None) -> None:
        for name, origin in self.plugins.items():
            if only is None or name in only:
                registry.require_plugin(name, origin.source)

    def continued_by(self, asked: "StudyDefinition", name: str) -> Self:
        """Return this stored study with what a later command adds to it, or refuse the command."""
        raise NotImplementedError

    def _check_reuse(self, asked: "StudyDefinition", name: str) -> None:
        """Refuse a command that would show stored results as those of a new training."""
        if asked.fresh and not self.fresh:
            raise InputError(
                f"{name!r} exists, and --fresh never replaces results. Give another --name, or "
                "delete it first."
            )
        for plugin, origin in self.plugins.items():
            if not registry.has_plugin(plugin, origin.source):
                place = f" from {origin.file}" if origin.file else ""
                if plugin in registry.names():
                    raise InputError(
                        f"{name!r} was started with other code of the plugin {plugin}{place}. "
                        "To run the present code, give another --name."
                    )
                raise InputError(
                    f"{name!r} uses the plugin {plugin}{place}. {registry.HOW_TO_LOAD}"
                )

    def _check_images(self, asked: "StudyDefinition", name: str) -> None:
        """Tell other images from other options, since either changes the fingerprint."""
        ours, theirs = self.experiment, asked.experiment
        options = DataOptions.model_fields.keys() - {"by_name"}
        is_read_alike = ours.model_dump(include=options) == theirs.model_dump(include=options)
        if is_read_alike and ours.fingerprint != theirs.fingerprint:
            raise InputError(
                f"The training images or session lists in {ours.dataset} have changed since "
                f"{name!r} was started. Restore them to resume it, or give another --name."
                if ours.dataset == theirs.dataset
                else f"{name!r} was started on {ours.dataset}, and {theirs.dataset} has other "
                "training images or session lists. Give another --name."
            )

    def _differences(self, asked: "StudyDefinition", ignored: set[str]) -> list[str]:
        """A stored study keeps the defaults that it was started with."""
        ignored = ignored | {"test_fingerprint", "untested", "plugins", "fresh", "revised"}
        defaults = {key: getattr(self.space, key) for key in ("dataset_defaults", "batch_sizes")}
        space = asked.space.model_copy(update=defaults)
        asked = asked.model_copy(update={"space": space})
        ours, theirs = (dict(_leaves(study.model_dump(exclude=ignored))) for study in (self, asked))
        return [
            f"{key} is {ours.get(key, 'not set')} there and {theirs.get(key, 'not set')} here"
            for key in ours | theirs
            if ours.get(key) != theirs.get(key) and key != "dataset"  # the images may have moved
        ] + (["it was started without --as-published"] if self.revised > asked.revised else [])


class SearchDefinition(StudyDefinition):
    taxonomy: str | None
    method: str | None  # in place of a taxonomy
    trials: TrialCount
    trials_per_method: TrialCount | None
    head: bool  # whether `all` includes the head study
    halving: bool = optional(False)
    extended: bool = optional(False)  # whether `all` or `head` goes beyond the first three heads
    sampler: Sampler = optional("random")
    seconds: float | None = optional(None)  # of work, after which it starts no more trials
    # With TPE or a time, workers queue trials bit by bit, and know only what is stored:
    sizes: dict[str, int] = optional({})  # the trials of each such stage in the end; "" is its own
    slots: dict[str, list[str]] = optional({})  # the techniques of a lone combination study

    @property
    def is_paced(self) -> bool:
        return self.sampler == "tpe" or self.seconds is not None

    @property
    def confirmation_seeds(self) -> list[int]:
        return [(self.seed + 1 + offset) % 2**32 for offset in range(FRESH_SEEDS)]

    @property
    def test_runs(self) -> list[Run]:
        """Their seeds are not the confirmation's, on which the winner was picked for doing well."""
        seeds = ((seed + FRESH_SEEDS) % 2**32 for seed in self.confirmation_seeds)
        return [*map(self.run, seeds)]

    def confirmation_jobs(self, recipe: Recipe) -> list[Job]:
        runs = map(self.run, self.confirmation_seeds)
        return [run.job(recipe, self.objective, "validation", keep_weights=True) for run in runs]

    def joint_experiments(self) -> list[Experiment]:
        return [] if self.baseline().part("fscil") else [self.experiment]

    def baseline(self) -> Recipe:
        """Return what the trials are compared with: for an FSCIL method, plain class means."""
        is_fscil = self.method and Recipe.parse(self.method, {}).part("fscil")
        return self.space.recipe([PrototypeSettings] if is_fscil else [], {})

    def techniques_of(self, taxonomy: str) -> list[type[Technique]]:
        """List the techniques to try. A plugin that was added later is not among them."""
        known = registry.BUILT_IN.keys() | self.plugins.keys()
        left_out = () if self.extended else EXTENDED_HEADS
        techniques = (
            t for t in registry.techniques_of(taxonomy) if not obstacle(t, self.experiment)
        )
        return [t for t in techniques if t.name in known and t not in left_out]

    def is_comparable(self, other: "SearchDefinition") -> bool:
        """Return whether the trials of both may be ranked together, wherever the images lie."""
        ours, theirs = (
            s.experiment.model_dump(exclude={"dataset", "reading", "joint_data", "weights"})
            for s in (self, other)
        )
        same_start = self.space.standard() == other.space.standard()
        same_aim = (self.objective, self.max_base_drop) == (other.objective, other.max_base_drop)
        return ours == theirs and same_start and same_aim

    def continued_by(self, asked: StudyDefinition, name: str) -> Self:
        if not isinstance(asked, SearchDefinition):
            raise InputError(f"{name!r} is a study and not a benchmark. Give another --name.")
        self._check_reuse(asked, name)
        self._check_images(asked, name)
        counts = ["trials"]
        if self.trials_per_method and asked.trials_per_method:
            counts.append("trials_per_method")
        differences = self._differences(asked, ignored={*counts, *PACE, "extended"})
        if self.sampler != asked.sampler:
            differences.append(f"sampler is {self.sampler} there and {asked.sampler} here")
        if self.extended and not asked.extended:  # the other way round, it stays as it was started
            differences.append("it was started without --paper-only")
        differences += [
            f"it does not try the plugin {plugin}"
            for plugin, origin in asked.plugins.items()
            if origin.file and plugin not in self.plugins
        ]
        if differences:
            raise InputError(
                f"The study {name!r} exists with other settings: {'; '.join(differences)}. "
                "Repeat its settings to resume it, or give another --name."
            )
        grown = {count: max(getattr(self, count), getattr(asked, count)) for count in counts}
        pace = {"seconds": asked.seconds, "slots": self.slots or asked.slots}
        return self.model_copy(update=grown | pace)


def check_objective(objective: str) -> str:
    if objective in ("aacc", "gacc"):
        raise InputError(
            f"{objective} is a mean over all sessions, and a trial trains only the last. "
            f"Choose from: {', '.join(OBJECTIVES)}."
        )
    require_known("objective", objective, OBJECTIVES)
    return objective


def _leaves(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each value that is set, under the name that a user knows it by."""
    for key, value in tree.items():
        if isinstance(value, Mapping):
            is_grouping = key in ("experiment", "space", "fixed", "changes")
            yield from _leaves(value, prefix if is_grouping else f"{key}.")
        elif value is not None:
            yield prefix + key, value
