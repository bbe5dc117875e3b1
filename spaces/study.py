"""Everything that decides a study's jobs and their results: what is stored when it starts."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import Field

from spaces import registry
from spaces.errors import InputError, require_known
from spaces.experiment import DataOptions, Experiment, Seed
from spaces.fscil import PrototypeSettings
from spaces.heads import EXTENDED_HEADS
from spaces.jobs import BaseLimit, Job, Points
from spaces.ladder import ladder
from spaces.recipe import Recipe, obstacle
from spaces.registry import PluginOrigin
from spaces.runs import Run
from spaces.settings import Params, Settings, Technique
from spaces.space import Space
from spaces.stage import Stage
from spaces.stored_recipe import StoredRecipe
from spaces.variation import Variation

Objective = Literal["gacc_last", "acc_last", "base_acc", "inc_acc", "harmonic"]
OBJECTIVES: tuple[Objective, ...] = get_args(Objective)
DEFAULT_OBJECTIVE: Objective = "harmonic"
Sampler = Literal["random", "tpe"]
DEFAULT_TRIALS = 30
DEFAULT_SEED = 1
MAX_TRIALS = 10_000
FRESH_SEEDS = 3
# An experiment's fingerprint tells if a change of these gives other pixels.
VOUCHED_FOR = ("dataset", "standard_dataset", "loader", "training_images")

TrialCount = Annotated[int, Field(ge=1, le=MAX_TRIALS)]


class Listing(Settings):
    """What keeps a study's JSON as it was, once an upgrade has converted its settings."""

    added: dict[str, Any]  # what the upgrade spelled out, with the value that it had
    replaced: dict[str, Any]  # fields of the experiment, as they were

    def params(self, params: Params) -> Params:
        return {key: value for key, value in params.items() if value != self.added.get(key)}

    def experiment(self, experiment: Experiment) -> dict[str, Any]:
        stored = experiment.model_dump(mode="json")
        added = {key for key, value in self.added.items() if stored.get(key) == value}
        return experiment.model_dump(exclude=added) | self.replaced


class StudyDefinition(Settings):
    """What a search, a benchmark and a fit have in common."""

    objective: Objective
    seed: Seed  # of the sampler and of the trials' training, as two separate streams
    experiment: Experiment
    space: Space
    stages: tuple[Stage, ...] = ()  # its plan, filled in as it is stored
    listing: Listing = Listing(added={}, replaced={})
    reads_folder_otherwise: bool = False  # an upgrade has changed the rules that split its images
    test_fingerprint: str | None = None  # of the test set that it is scored on
    untested: tuple[str, ...] = ()  # the classes that it had no images of
    seen_in_training: int = 0  # test images that it leaves out, as they show a training scene
    # The fewest and the most labelled images of a new class that it reads. None is not recorded.
    labels_per_class: tuple[int, int] | None = None
    plugins: dict[str, PluginOrigin] = Field(default_factory=dict)
    # By name on Hugging Face. No job has them: the weights' fingerprint is what decides a result.
    commits: dict[str, str] = Field(default_factory=dict)
    fresh: bool = False  # whether it trains what other studies have trained already
    max_base_drop: Points | None = None
    as_published: bool = False

    @property
    def base_limit(self) -> BaseLimit | None:
        if self.max_base_drop is None:
            return None
        return BaseLimit(points=self.max_base_drop, standard=self.space.standard().to_params())

    def run(self, seed: int) -> Run:
        return self.run_of(self.experiment, seed)

    def run_of(self, experiment: Experiment, seed: int) -> Run:
        return Run.checked(
            experiment=experiment,
            seed=seed,
            base_limit=self.base_limit,
            test_fingerprint=self.test_fingerprint,
        )

    def references(self) -> list[Job]:
        """List the standard trainings that the limit is measured from, one for each experiment."""
        if not (limit := self.base_limit):
            return []
        experiments = dict.fromkeys(e.of_validation() for e in self.joint_experiments())
        return [limit.reference(experiment, self.objective) for experiment in experiments]

    def joint_experiments(self) -> list[Experiment]:
        """List the experiments in which it trains jointly."""
        raise NotImplementedError

    def budgets(self) -> list[int]:
        return [self.experiment.epochs]

    def fingerprints(self) -> list[str]:
        return [self.experiment.fingerprint]

    def seeds_have_own_shots(self) -> bool:
        return False

    def repeats(self) -> dict[str, int]:
        """Return how many class orders and shot draws each seed runs on, where that is not one."""
        return {}

    def describe_repeats(self) -> str:
        return ""

    @property
    def tests_new_classes(self) -> bool:
        return len(self.untested) < sum(self.experiment.task_sizes[1:])

    def ladder_up_to(self, bound: Recipe) -> dict[str, Recipe]:
        if not self.tests_new_classes:  # no step would have a score
            return {}
        experiment = bound.variation.applied_to(self.experiment)
        steps = ladder(bound, self.space.standard().shared, experiment)
        return {change: step.varied(bound.variation) for change, step in steps.items()}

    def describe(self) -> str:
        left_out = f" Not in the test set, and so not in test scores: {', '.join(self.untested)}."
        text = self.experiment.describe(self.budgets()) + self.describe_repeats()
        if self.space.variations:
            varied = self.space.data_choices(self.experiment)
            text += f" Extended trials may have another {', '.join(varied)}."
        if self.seen_in_training:
            text += (
                " Test scores leave out the test images that show the scene of a training image: "
                f"{self.seen_in_training}."
            )
        return text + (left_out if self.untested else "")

    def flips_with(self, params: Params) -> bool:
        return bool(params.get("flip", self.experiment.flip))

    def conditions(self, params: Params) -> dict[str, Any]:
        """Return what JSON and CSV state beside a study's scores, if the study has recorded it."""
        if self.labels_per_class is None:
            return {}
        stated = {"flip": self.flips_with(params), "labels_per_class": list(self.labels_per_class)}
        return stated | ({"name_prior": True} if self.experiment.name_prior else {})

    def variation_in(self, spec: Mapping[str, Any]) -> Variation:
        """Return what a stored job has changed of the study's experiment."""
        theirs, ours = spec["experiment"], self.space.unvaried()
        return Variation(**{key: theirs[key] for key in ours if theirs[key] != ours[key]})

    def trial_job(self, recipe: Recipe) -> Job:
        return self.run(self.seed).job(recipe, self.objective, "validation")

    def require_plugins(self) -> None:
        for name, origin in self.plugins.items():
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
        options = set(DataOptions.model_fields)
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
        """Say where a command differs. A stored study keeps the defaults that it began with."""
        ignored = ignored | {
            "stages",
            "listing",
            "reads_folder_otherwise",
            "test_fingerprint",
            "untested",
            "seen_in_training",
            "labels_per_class",
            "plugins",
            "commits",
            "fresh",
        }
        kept = ("dataset_defaults", "batch_sizes", "variations")
        defaults = {key: getattr(self.space, key) for key in kept}
        space = asked.space.model_copy(update=defaults)
        asked = asked.model_copy(update={"space": space})
        ours, theirs = (dict(_leaves(study.model_dump(exclude=ignored))) for study in (self, asked))
        return [
            f"{key} is {ours.get(key, 'not set')} there and {theirs.get(key, 'not set')} here"
            for key in ours | theirs
            if ours.get(key) != theirs.get(key) and key not in VOUCHED_FOR
        ]


class SearchDefinition(StudyDefinition):
    kind: Literal["search"] = "search"
    taxonomy: str | None
    method: str | None  # in place of a taxonomy
    trials: TrialCount
    trials_per_method: TrialCount | None
    head: bool  # whether `all` includes the head study
    halving: bool = False
    paper_only: bool = False  # without the extended study, the offset and the newer heads
    sampler: Sampler = "random"
    seconds: float | None = None  # of work, after which it starts no more trials
    no_search: StoredRecipe | None = None  # the fixed recipe, which the search has to beat
    # What a lone combination or head study takes from the studies that it builds on:
    given: list[StoredRecipe] = Field(default_factory=list)  # its first trials, or its finalists
    slots: dict[str, list[str]] = Field(default_factory=dict)  # the techniques to combine
    builds_on: dict[str, int] = Field(default_factory=dict)  # those studies, with their trials then

    @property
    def is_paced(self) -> bool:
        """Whether all its trials are queued bit by bit."""
        return self.sampler == "tpe" or self.seconds is not None or self.taxonomy == "extended"

    @property
    def has_extended_study(self) -> bool:
        return self.taxonomy in ("all", "extended") and not self.paper_only

    @property
    def confirmation_seeds(self) -> list[int]:
        return [(self.seed + 1 + offset) % 2**32 for offset in range(FRESH_SEEDS)]

    @property
    def confirmation_rehearsals(self) -> list[int]:
        """Give each seed its own, or the luck of the trials' stand-ins would be confirmed too."""
        is_redrawn = self.taxonomy == "all" and self.experiment.validation == "rehearsal"
        return [2 + offset if is_redrawn else 1 for offset in range(FRESH_SEEDS)]

    @property
    def test_runs(self) -> list[Run]:
        """Their seeds are not the confirmation's, on which the winner was picked for doing well."""
        seeds = ((seed + FRESH_SEEDS) % 2**32 for seed in self.confirmation_seeds)
        return [self.run(seed) for seed in seeds]

    def given_recipes(self) -> list[Recipe]:
        return [stored.recipe() for stored in self.given]

    def confirmation_jobs(self, recipe: Recipe) -> list[Job]:
        experiments = map(self.experiment.in_rehearsal, self.confirmation_rehearsals)
        runs = map(self.run_of, experiments, self.confirmation_seeds)
        return [run.job(recipe, self.objective, "validation", keep_weights=True) for run in runs]

    def joint_experiments(self) -> list[Experiment]:
        draws = () if self.baseline().part("fscil") else (1, *self.confirmation_rehearsals)
        return list(map(self.experiment.in_rehearsal, dict.fromkeys(draws)))

    def baseline(self) -> Recipe:
        """Return what the trials are compared with: for an FSCIL method, plain class means."""
        is_fscil = self.method and Recipe.parse(self.method, {}).part("fscil")
        return self.space.recipe([PrototypeSettings] if is_fscil else [], {})

    def techniques_of(self, taxonomy: str) -> list[type[Technique]]:
        """List the techniques to try. A plugin that was added later is not among them."""
        known = registry.BUILT_IN.keys() | self.plugins.keys()
        left_out = EXTENDED_HEADS if self.paper_only else ()
        techniques = (
            t for t in registry.techniques_of(taxonomy) if not obstacle(t, self.experiment)
        )
        return [t for t in techniques if t.name in known and t not in left_out]

    def is_comparable(self, other: "SearchDefinition") -> bool:
        """Return whether the trials of both may be ranked together, wherever the images lie."""
        ours, theirs = (
            s.experiment.model_dump(exclude={*VOUCHED_FOR, "joint_data", "weights"})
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
        ignored = {*counts, "seconds", "no_search", "given", "slots", "builds_on"}
        differences = self._differences(asked, ignored)
        differences += [
            f"its trials vary {key}"
            for key in self.space.variations
            if key not in asked.space.variations
        ]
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
        return self.model_copy(update=grown | {"seconds": asked.seconds})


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
        elif value is not None and value != ():
            yield prefix + key, value
