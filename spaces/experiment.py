"""What is held equal across the trainings of a study."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field

from spaces.errors import InputError
from spaces.settings import Settings

Validation = Literal["spare", "rehearsal", "shots"]
JointData = Literal["nine-tenths", "all"]
Precision = Literal["mixed", "float32"]  # mixed is 16 bits where the device is fast in them
Finetune = Literal["none", "lora", "full"]
# How files become images. plain decodes each whole and as it is, as the standard datasets need.
# drafting decodes at a reduced scale. careful drafts only JPEGs, gives the colours that a viewer
# shows, and sorts out masks, unlabelled images and the spellings of a class.
Loader = Literal["plain", "drafting", "careful"]
StandardDataset = Literal["cifar100", "mini_imagenet", "cub200"]
Sessions = Literal["all", "last"]
Split = Literal["validation", "test"]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Count = Annotated[int, Field(ge=1)]
Channels = tuple[tuple[float, ...], tuple[float, ...]]  # the mean and deviation of R, G and B
PUBLISHED_EPOCHS = 100  # the least of the paper's budgets; a run with fewer is short
MAX_CLASS_ORDERS = 10_000
LEAST_SIDE = 8
MAX_SPARE = 50  # validation images of a class that is, or plays, a new one
CROSS_VALIDATION = "cross-validation"
NO_WEIGHTS, TORCHVISION = "none", "imagenet"  # values of --weights
JOIN = "+"  # between the backbones that --backbone joins
# Values of --groups. Any other is a regular expression.
AUTO_GROUPS, NO_GROUPS = "auto", "none"
PICTURES, COLUMN, SUBFOLDERS = "pictures", "column", "subfolders"
NAME_PRIOR_NOTE = "The classes' names are a prior, which is extra information."
IMAGENET_CHANNELS = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


class DataOptions(Settings):
    """How a dataset is read and split. None leaves it as it comes."""

    image_size: Annotated[int, Field(ge=LEAST_SIDE, le=1024)] | None = None
    class_depth: Count | None = None  # None is 1, but refuses folders that may be nested classes
    groups: str = AUTO_GROUPS  # how the images of one scene are told
    shots: Count | None = None
    ways: Count | None = None
    max_sessions: Count | None = None  # after the base session
    base_classes: Count | None = None
    new_classes: tuple[str, ...] = ()  # in order of arrival
    new_below: Count | None = None
    split_seed: Seed = 1  # of the validation tenth; any other than 1 also redraws the shots
    skip_bad: bool = False
    loader: Loader = "careful"
    keeps_tiles: bool = False  # the backbone resizes, so `image_size` is for photos alone
    one_task: bool = False  # no sessions and no test set: every image of every class

    @property
    def settled_depth(self) -> int | None:
        """Return the depth of the classes, if any option says what their subfolders are."""
        return self.class_depth or (1 if self.groups == SUBFOLDERS else None)


class Architecture(Settings):
    """A network from timm or transformers, as data: enough to build it without its repository."""

    library: Literal["timm", "transformers"]
    config: str  # JSON
    width: Count
    filter: Literal["bilinear", "bicubic"]  # with which it resizes an input of another size
    bgr: bool = False  # whether it takes blue first


class Member(Settings):
    """A further backbone of a join: what an experiment on it alone would have in these fields."""

    architecture: Architecture
    image_size: int
    channels: Channels
    weights_fingerprint: str | None


class TextTower(Settings):
    """What has turned the classes' names into vectors."""

    model: str  # its name on Hugging Face, or its folder
    fingerprint: str | None  # of the vectors, which travel as pretrained weights do


class Experiment(DataOptions):
    """Every default is filled in, so a stored experiment keeps its meaning in later releases."""

    dataset: str
    fingerprint: str  # of the training images and session lists; test images have no part in it
    task_sizes: tuple[int, ...]  # classes in the base session, then in each later one
    training_images: int | None = None  # that the sessions list. None is not recorded
    backbone: str
    epochs: Annotated[int, Field(ge=0)]
    pad: Annotated[int, Field(ge=0)]
    flip: bool
    validation: Validation | Literal["cross-validation"]
    joint_data: JointData
    precision: Precision
    crop_side: int | None = None  # of the squares that photos are shown as
    centre_crop: bool = False  # and random crops in training. Else photos are shown whole
    # What the dataset's own `pad` and `crop_side` have been multiplied by.
    pad_scale: Annotated[float, Field(gt=0, le=4)] = 1.0
    size_scale: Annotated[float, Field(gt=0, le=1)] = 1.0
    crop_share: float | None = None  # of a photo, in its centre crop; None is the paper's
    squash: bool = False  # whether the centre crop ignores a photo's proportions
    channels: Channels | None = None  # None measures them on the base images
    weights: str | None = None
    weights_fingerprint: str | None = None
    standard_dataset: StandardDataset | None = None  # which one it is, wherever it lies
    standard_split: bool | None = None  # None where there is no standard
    architecture: Architecture | None = None  # None for a built-in backbone
    joined: tuple[Member, ...] = ()  # the fields above describe the first backbone of a join
    finetune: Finetune | None = None  # None trains every weight, from a random classifier
    name_prior: bool = False  # whether every method's scores gain a prior from the classes' names
    text_tower: TextTower | None = None  # of that prior
    # These rearrange the dataset that `fingerprint` describes. The first of each is its own.
    class_order: Annotated[int, Field(ge=1, le=MAX_CLASS_ORDERS)] = 1
    reorders_base: bool = False  # whether that order changes which classes are the base classes
    shot_draw: Seed = 1
    rehearsal_draw: Count = 1  # which base classes play the new ones, and which images validate

    @property
    def is_rearranged(self) -> bool:
        return (self.class_order, self.shot_draw) != (1, 1)

    @property
    def is_frozen(self) -> bool:
        return self.finetune == "none"

    @property
    def keeps_pretrained_weights(self) -> bool:
        """Return whether its models are stored without the weights that they did not train."""
        return self.finetune in ("none", "lora")

    @property
    def validates_real_sessions(self) -> bool:
        """Return whether validating and testing train on the same images."""
        return self.validation in ("spare", "shots")

    @property
    def published_width(self) -> int:
        """Return the width of its published backbones' features together. A built-in one has 0."""
        first = self.architecture.width if self.architecture else 0
        return first + sum(member.architecture.width for member in self.joined)

    def rehearses(self, split: Split) -> bool:
        return split == "validation" and self.validation == "rehearsal"

    def members(self) -> list[Self]:
        """Return an experiment on each of the backbones that it joins, or on its only one."""
        first = self.model_copy(update={"joined": ()})
        return [first, *(first.model_copy(update=dict(member)) for member in self.joined)]

    def at_budget(self, epochs: int | None) -> Self:
        return self if epochs is None else self.model_copy(update={"epochs": epochs})

    def in_order(self, class_order: int, reorders_base: bool) -> Self:
        reorders_base = reorders_base and class_order != 1
        return self.model_copy(update={"class_order": class_order, "reorders_base": reorders_base})

    def with_draw(self, shot_draw: int) -> Self:
        return self.model_copy(update={"shot_draw": shot_draw})

    def in_rehearsal(self, rehearsal_draw: int) -> Self:
        return self.model_copy(update={"rehearsal_draw": rehearsal_draw})

    def of_base_session(self) -> Self:
        """Return the one experiment that stands for all with the same base session."""
        return (self if self.reorders_base else self.in_order(1, False)).with_draw(1)

    def of_validation(self) -> Self:
        """Return the one that stands for all with the same validation. A rehearsal has no shots."""
        return self.of_base_session() if self.validation == "rehearsal" else self

    def has_fixed_backbone(self, budgets: Sequence[int]) -> bool:
        """Return whether the backbone stays as it was loaded, at some budget or else at its own."""
        return self.is_frozen or 0 in (budgets or [self.epochs])

    def check_budget(self, epochs: int) -> None:
        if not (epochs or self.weights):
            raise InputError("epochs cannot be 0 without --weights: nothing would be learned.")

    def describe_flips(self) -> str:
        return "With flips." if self.flip else "Without flips."

    def describe(self, budgets: Sequence[int] = ()) -> str:
        """What a reader must know before comparing its results with any others."""
        start = f"pretrained ({self.weights})" if self.weights else "from scratch"
        start = "pretrained" if self.weights == self.backbone else start
        start += f", finetune {self.finetune}" if self.finetune else ""
        epochs = spelled_epochs(*budgets or [self.epochs])
        text = f"{self.dataset}, {self.backbone} {start}, {epochs}. {self.describe_flips()}"
        split = {"class_depth", "shots", "ways", "max_sessions", "base_classes", "new_below"}
        chosen = self.model_dump(include=split | {"image_size"}, exclude_none=True)
        unusual = {"groups", "split_seed", "class_order", "shot_draw", "pad_scale", "size_scale"}
        chosen |= self.model_dump(include=unusual, exclude_defaults=True)
        if chosen:
            shown = ", ".join(f"{key} {value}" for key, value in chosen.items())
            text += f" With {shown.replace('_', ' ')}."
        if self.weights and self.standard_dataset == "cub200":
            text += " CUB's images overlap ImageNet, so pretraining may have seen some test images."
        if self.standard_split is False or (self.standard_split and self.is_rearranged):
            text += " This is a non-standard split."
        return text


def joined_names(backbone: str, relative_to: Path = Path()) -> list[str]:
    """Return the names that a --backbone joins. A folder's own name may hold a plus sign."""
    names = [name.strip() for name in backbone.split(JOIN)]
    is_join = len(names) > 1 and all(names) and not (relative_to / backbone).exists()
    return names if is_join else [backbone]


def spelled_epochs(*budgets: int) -> str:
    return f"{' or '.join(map(str, budgets))} {'epoch' if budgets == (1,) else 'epochs'}"


def fit_epochs(published: int, epochs: int) -> int:
    """Scale a number of epochs to a short budget. The paper's budgets, 100 and more, stay exact."""
    return published * min(epochs, PUBLISHED_EPOCHS) // PUBLISHED_EPOCHS
