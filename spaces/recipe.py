"""How a method's name and parameters become a recipe."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from spaces import registry
from spaces.errors import InputError, require_known
from spaces.experiment import Experiment
from spaces.fscil import IncrementalHeadSettings
from spaces.heads import (
    INCREMENTAL_HEADS,
    BestHeadSettings,
    HeadSettings,
    OffsetSettings,
    turned_views_in,
)
from spaces.ranges import Value
from spaces.settings import Params, Settings, Technique
from spaces.shared import ADDITIONS, BEYOND_THE_PAPER, SHORTCUTS, SharedSettings
from spaces.variation import Variation

PAPER_TAXONOMIES = ("resampling", "reweighting", "optimizer")
TAXONOMIES = (*PAPER_TAXONOMIES, "head")
_ORDER = (*PAPER_TAXONOMIES, "fscil", "head", "balance")

STANDARD, FULL_DATA, PAPER, STRONG = "joint", "joint-full", "joint-paper", "joint-strong"


@dataclass(frozen=True)
class NamedRecipe:
    techniques: tuple[str, ...] = ()
    params: Params = field(default_factory=dict)  # where they differ from the techniques' defaults
    paper: str | None = None


NAMED_RECIPES = {
    STANDARD: NamedRecipe(),
    FULL_DATA: NamedRecipe(),
    PAPER: NamedRecipe(
        ("cmo", "balanced-softmax", "imbsam"),
        {"cmo.mix_prob": 0.2, "cmo.cooldown": 0},
        "Kim et al., arXiv 2503.10003",
    ),
    STRONG: NamedRecipe(
        ("balanced-softmax", "whitened", "offset"),
        {
            "solver": "muon",
            "decay": "linear",
            "label_smoothing": 0.2,
            "balanced-softmax.smooth_to": "uniform",
        },
    ),
}


def obstacle(technique: Technique | type[Technique], experiment: Experiment) -> str | None:
    """Return why a technique cannot run on the experiment's backbone, if it cannot."""
    if technique.needs_resnet and (experiment.architecture or experiment.finetune):
        return (
            f"{technique.name} works inside a built-in ResNet. Give a --backbone such as resnet18, "
            "and no --finetune."
        )
    if (runs := technique.runs_on_features) is None:
        runs = technique.taxonomy not in ("resampling", "fscil")
    if experiment.is_frozen and not runs:
        return (
            f"{technique.name} needs images or a backbone to train, and --finetune none has only "
            "features. Give --finetune lora or full."
        )
    return None


def obstacles_to_views(params: Params, experiment: Experiment) -> Iterator[str]:
    if experiment.is_frozen:
        for key in turned_views_in(params):
            yield f"--finetune none reads each image once, so it takes no {key}."


def unsuited_settings(experiment: Experiment) -> tuple[str, ...]:
    """Return the shared settings that the experiment's backbone cannot use."""
    if experiment.is_frozen:
        return (*SHORTCUTS, "turns", "mixing")
    return SHORTCUTS if experiment.architecture or experiment.finetune else ()


def check_params(params: Mapping[str, Value], techniques: Iterable[type[Technique]]) -> Params:
    """Return `params` as typed values, refusing a key that none of the techniques has."""
    groups: list[type[Settings]] = [SharedSettings, *techniques]
    known = {k: v for group in groups for k, v in group.from_params(params).to_params().items()}
    for key in params:
        require_known("setting", key, known)
    return {key: known[key] for key in params}


def _check_joins(method: type[Technique], names: Iterable[str]) -> None:
    """Refuse to join an FSCIL method with anything that needs the old images."""
    heads = () if issubclass(method, IncrementalHeadSettings) else INCREMENTAL_HEADS
    allowed = [part.name for part in (*heads, OffsetSettings)]
    for name in names:
        if name not in (method.name, *allowed):
            raise InputError(
                f"{method.name} is a whole FSCIL method, which keeps no old image, so it cannot "
                f"join {name}. It joins: {', '.join(allowed)}."
            )


@dataclass(frozen=True)
class Recipe:
    """Shared settings, and at most one technique of each taxonomy. Made by `of` or `parse`."""

    shared: SharedSettings
    techniques: tuple[Technique, ...] = ()
    full_data: bool = False  # new classes bring all their images, not just the shots
    variation: Variation = field(default_factory=Variation)  # of the study's experiment

    @classmethod
    def of(cls, shared: SharedSettings, techniques: Iterable[Technique]) -> Self:
        """In canonical form, so that recipes that train alike compare equal."""
        parts = sorted((t.canonical() for t in techniques), key=lambda t: _ORDER.index(t.taxonomy))
        if any(part.taxonomy == "fscil" for part in parts):  # it has no other way to train
            shared = shared.model_copy(update={"base_only": False})
        if shared.base_only:  # then the network meets no imbalance
            kept = (p.in_base_session() if p.taxonomy in PAPER_TAXONOMIES else p for p in parts)
            parts = list(filter(None, kept))
        resamples = any(part.taxonomy == "resampling" for part in parts)
        if not (resamples and any(part.uses_counts for part in parts)):
            shared = shared.model_copy(update={"class_counts": "real"})
        return cls(shared.canonical(), tuple(parts))

    @classmethod
    def parse(cls, method: str, params: Mapping[str, Value]) -> Self:
        """`method` is names joined by `+`, each a technique or a named recipe."""
        names = [name.strip() for name in method.split("+")]
        chosen: dict[str, type[Technique]] = {}
        for name in names:
            named = NAMED_RECIPES.get(name, NamedRecipe((name,)))
            params = {**named.params, **params}
            for technique in (
                registry.find(m, list(NAMED_RECIPES)).settings for m in named.techniques
            ):
                if rival := chosen.get(technique.taxonomy):
                    raise InputError(
                        f"{rival.name} and {technique.name} are both {rival.taxonomy} techniques. "
                        "A method takes one of each taxonomy."
                    )
                chosen[technique.taxonomy] = technique
        if "fscil" in chosen:
            _check_joins(chosen["fscil"], names)
        check_params(params, chosen.values())
        techniques = (technique.from_params(params) for technique in chosen.values())
        recipe = cls.of(SharedSettings.from_params(params), techniques)
        if FULL_DATA in names and recipe.is_tuned():
            raise InputError(
                f"{FULL_DATA} trains on the spare images, so none is left to choose an offset or "
                "the best head on."
            )
        return replace(recipe, full_data=FULL_DATA in names)

    @property
    def method(self) -> str:
        names = [technique.name for technique in self.techniques]
        return "+".join([FULL_DATA, *names] if self.full_data else names) or STANDARD

    def to_params(self) -> Params:
        """Return every setting that has an effect. This is what a job stores."""
        idle = self.shared.idle_rates().intersection(BEYOND_THE_PAPER)
        return {key: value for key, value in self.all_params().items() if key not in idle}

    def all_params(self) -> Params:
        groups = [*self.techniques, self.shared, self.variation]
        return {key: value for group in groups for key, value in group.to_params().items()}

    def part(self, taxonomy: str) -> Technique | None:
        return next((part for part in self.techniques if part.taxonomy == taxonomy), None)

    def head(self) -> Technique | None:
        """Return the head that it names, or the one that its FSCIL method consists of."""
        method = self.part("fscil")
        return (
            method.as_head() if isinstance(method, IncrementalHeadSettings) else self.part("head")
        )

    def keeping(self, techniques: Iterable[Technique | None]) -> Self:
        """The same data and shared settings with these techniques."""
        kept = self.of(self.shared, filter(None, techniques))
        return replace(kept, full_data=self.full_data, variation=self.variation)

    def varied(self, variation: Variation) -> Self:
        return replace(self, variation=variation)

    def with_settings(self, **shared: Value) -> Self:
        return replace(self, shared=self.shared.model_copy(update=shared)).keeping(self.techniques)

    def needs_training(self) -> bool:
        """Return False if every part of it works on a pretrained backbone as it was loaded."""
        parts = [part for part in self.techniques if part.taxonomy != "balance"]
        return not parts or any(part.needs_training for part in parts)

    def solvers(self) -> set[str]:
        """Return the solvers that it may use. An FSCIL method's later stages use SGD."""
        return {self.shared.solver, "sgd"} if self.part("fscil") else {self.shared.solver}

    def is_tuned(self) -> bool:
        """Return whether its jobs choose something on validation images, for their objective."""
        return bool(self.part("balance")) or isinstance(self.part("head"), BestHeadSettings)

    def fits_on_features(self) -> bool:
        """Return whether it fits a head or an offset to a model that another job has trained."""
        builds_on = self.part("head") or self.part("balance") or self.shared.base_only
        return not self.part("fscil") and bool(builds_on)

    def obstacle(self, experiment: Experiment) -> str | None:
        reasons = (obstacle(part, experiment) for part in self.techniques)
        return next(filter(None, [*reasons, *self._obstacles_to_settings(experiment)]), None)

    def _obstacles_to_settings(self, experiment: Experiment) -> Iterator[str]:
        shared, method = self.shared, self.part("fscil")
        for name in shared.in_use(unsuited_settings(experiment)):
            yield f"{name} would have no effect on this backbone. Set {name}=0."
        if method and method.has_own_loss:
            for name in shared.in_use(ADDITIONS):
                yield f"{method.name} has a loss of its own, so it takes no {name}. Set {name}=0."
        yield from obstacles_to_views(self.all_params(), experiment)
        reads_features = isinstance(self.part("head"), HeadSettings | BestHeadSettings)
        if shared.base_only and (self.full_data or not reads_features):
            yield (
                "With base_only, a head learns the new classes from their shots. Give a method "
                "such as joint-strong or whitened+offset."
            )
        if experiment.validation == "shots" and not (method or shared.base_only):
            yield (
                f"--validation shots needs a network that has not seen the shots, and {self.method}"
                " trains on them. Set base_only=true, or give an FSCIL method."
            )

    def check_backbone(self, experiment: Experiment) -> None:
        if reason := self.obstacle(experiment):
            raise InputError(reason)

    def check(self, experiment: Experiment) -> None:
        """Refuse a recipe that this experiment cannot train."""
        self.check_backbone(experiment)
        self.check_budget(experiment.epochs)
        if experiment.weights and experiment.epochs and self.shared.solver == "muon":
            raise InputError(
                "The solver muon rescales every kernel, which would wreck pretrained weights. "
                "Set solver=sgd or solver=adamw."
            )

    def check_budget(self, epochs: int) -> None:
        if epochs or not self.needs_training():
            return
        idle = [part.name for part in self.techniques if part.needs_training]
        problem = f"the classifier of {self.method} would stay random"
        if 0 < len(idle) < len(self.techniques):
            problem = f"{' and '.join(idle)} would have no effect"
        ready = [t.name for t in registry.every_technique() if not t.needs_training]
        ready.remove("offset")  # it needs one of the others
        raise InputError(f"With --epochs 0, {problem}. These need no training: {', '.join(ready)}.")

    def without_head(self) -> Self:
        """Return what is trained, without the head and the offset."""
        return self.keeping(map(self.part, PAPER_TAXONOMIES))

    def in_base_session(self) -> Self:
        return self.keeping(technique.in_base_session() for technique in self.techniques)

    def serving_base_session(self) -> Self:
        """Return what scores session 0: what is trained there, and the recipe's head."""
        if isinstance(self.part("head"), BestHeadSettings):  # the whole recipe chooses that head
            return self
        return self.keeping([*self.in_base_session().techniques, self.part("head")])
