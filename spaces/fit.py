"""A fit: the best model of a folder of photos that some pretrained backbones give in some time."""

from typing import Any, Literal, NamedTuple, Self

from spaces.errors import InputError
from spaces.experiment import Experiment, Finetune, Precision
from spaces.heads import ClassMeanSettings, RidgeSettings, WhitenedSettings
from spaces.jobs import CrossValidation
from spaces.recipe import Recipe
from spaces.reweighting import BalancedSoftmaxSettings
from spaces.settings import Params, Settings
from spaces.shared import SharedSettings
from spaces.study import StudyDefinition

DEFAULT_BACKBONE = "facebook/dinov2-small"
DEFAULT_RECALL = 95.0
LARGE_CLASS = 20  # groups of images, where work on long tails ends its few-shot classes
STAND_IN_TURNS = 3  # a third of the large classes is cut at a time, so the others stay large rivals
_LAST: dict[str, Any] = {"blocks": "last", "mirror": False}
_PATCHES = _LAST | {"blocks": "patches"}
HEADS = (  # the most useful first, since a short time leaves out the last
    WhitenedSettings(**_LAST, shrinkage=0.6),
    WhitenedSettings(**_PATCHES, shrinkage=0.6),
    WhitenedSettings(**_LAST, shrinkage=0.1),
    WhitenedSettings(**_PATCHES, shrinkage=0.1),
    WhitenedSettings(**_LAST, shrinkage=0.9),
    RidgeSettings(**_LAST, penalty=1),
    WhitenedSettings(**_PATCHES, shrinkage=0.3),
    WhitenedSettings(**_LAST, shrinkage=0.3),
    RidgeSettings(**_PATCHES, penalty=1),
    RidgeSettings(**_LAST, penalty=0.3),
    RidgeSettings(**_LAST, penalty=3),
    ClassMeanSettings(),
)


class Rung(NamedTuple):
    """A dearer encoder, with what a fit must know of it before downloading anything."""

    backbone: str
    adds: str  # the model that no earlier rung has
    megabytes: int  # of that model's download
    cost: float  # of that model's features, where the default backbone's cost 1
    width: int


_DINO, _SIGLIP = "facebook/dinov2-base", "google/siglip2-base-patch16-224"
RUNGS = (  # that a fit without --backbone climbs after the default one
    Rung(_DINO, _DINO, megabytes=350, cost=3.8, width=768),
    Rung(f"{_DINO}+{_SIGLIP}", _SIGLIP, megabytes=1500, cost=2.9, width=1536),
)


class FitOrder(Settings):
    """What was asked for. A command that asks for the same, of the same images, resumes."""

    dataset: str
    backbones: tuple[str, ...]  # with none, it climbs from the default one
    image_size: int | None
    seconds: float
    precision: Precision
    skip_bad: bool
    class_depth: int | None = None
    groups: str
    centre_crop: bool = False
    positive: tuple[str, ...] = ()  # as they were typed
    recall: float | None = None  # in percent; None without positive classes
    fixes: tuple[str, ...] = ()  # tables of corrected labels


class Speeds(Settings):
    """The seconds that one worker takes, with the others busy too."""

    per_image: float  # for its frozen features
    per_trained_image: dict[Finetune, float]
    per_flop: float  # in a product of matrices
    per_score: float  # of one image for one class, in the log loss


class FitBackbone(Settings):
    experiment: Experiment  # frozen
    speeds: Speeds
    tuning: dict[Finetune, Params]  # the shared settings that suit it
    tuning_workers: int | None = None  # where memory holds fewer than the fit has
    retraining_seconds: float = 0.0  # the least --time in which it would be fine-tuned


class FitDefinition(StudyDefinition):
    """Its `experiment` is the first backbone's."""

    kind: Literal["fit"] = "fit"
    objective: Literal["balanced_acc"] = "balanced_acc"  # type: ignore[assignment]
    order: FitOrder
    backbones: list[FitBackbone]  # the cheapest first
    class_names: tuple[str, ...]
    class_sizes: tuple[int, ...]
    class_groups: tuple[int, ...]  # how many each class has
    positive: tuple[int, ...] = ()  # the labels of the order's positive classes
    # The images that the fixes have moved to a known class, each with its former label.
    relabelled: tuple[tuple[int, int], ...] = ()
    flip: bool  # in fine-tuning
    workers: int  # that the time is planned for
    heads: int  # how many of HEADS it tries
    preparing_seconds: float  # spent before it was stored
    reading_seconds: float  # to find its images again, as each worker and the saving do
    feature_seconds: float  # the estimate for the frozen backbones
    full_size_seconds: float | None  # the time it would have needed, where it shrank the images
    all_heads_seconds: float | None  # and where it left out heads
    next_rung: tuple[str, float] | None  # one that it had no time for, with the time that it needs

    def trials(
        self, backbone: FitBackbone, finetune: Finetune, epochs: int = 0
    ) -> list[CrossValidation]:
        """Return one trial for each head. They share the backbone's features."""
        experiment, body = backbone.experiment, Recipe.of(SharedSettings(), [])
        heads = list(HEADS[: self.heads])
        if finetune != "none":
            # Fine-tuning trains the plain features, and keeps only those.
            heads = list(dict.fromkeys(head.model_copy(update=_LAST) for head in heads))
            changes = {"finetune": finetune, "epochs": epochs, "flip": self.flip}
            experiment = experiment.model_copy(update=changes)
            shared = SharedSettings.from_params(backbone.tuning[finetune])
            body = Recipe.of(shared, [BalancedSoftmaxSettings()])
        recipes = (body.keeping([*body.techniques, head]) for head in heads)
        common = {"experiment": experiment, "seed": self.seed, "positive": self.positive}
        return [CrossValidation.of(each, **common) for each in recipes]

    def backbone_of(self, experiment: Experiment) -> FitBackbone:
        return next(b for b in self.backbones if b.experiment.backbone == experiment.backbone)

    def fingerprints(self) -> list[str]:
        return list(dict.fromkeys(backbone.experiment.fingerprint for backbone in self.backbones))

    def describe(self) -> str:
        sizes, tried = self.class_sizes, (backbone.experiment for backbone in self.backbones)
        span = " to ".join(map(str, sorted({min(sizes), max(sizes)})))
        return (
            f"{self.experiment.dataset}, {sum(sizes)} images in {len(sizes)} classes of {span}, "
            f"with {', '.join(f'{each.backbone} at {each.image_size} pixels' for each in tried)}."
        )

    def continued_by(self, asked: StudyDefinition, name: str) -> Self:
        if not isinstance(asked, FitDefinition):
            raise InputError(f"{name!r} is from `search fit`. Give another --name.")
        if (asked.order, asked.fingerprints()) != (self.order, self.fingerprints()):
            raise InputError(f"{name!r} exists with other images or settings. Give another --name.")
        return self
