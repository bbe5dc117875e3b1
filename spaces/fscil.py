"""FSCIL methods: each setting with its search range and its published default for CIFAR-100."""

from typing import Annotated, Literal, Self

from pydantic import Field

from spaces import heads
from spaces.ranges import EITHER, Choice, Integer, LogUniform, NearOne, Uniform
from spaces.settings import Fraction, Params, Technique

Positive = Annotated[float, Field(gt=0)]
Weight = Annotated[float, Field(ge=0)]
Count = Annotated[int, Field(ge=1)]
Temperature = Annotated[Positive, Choice((8.0, 16.0, 32.0)), "Multiplies the cosines"]


class MethodSettings(Technique):
    """The settings of one FSCIL method."""

    taxonomy = "fscil"

    def first_stage(self) -> "MethodSettings":
        """Return the settings of the method whose base-session training this one reuses."""
        return self

    def teacher(self) -> "MethodSettings | None":
        """Return the settings of the first stage that this method's `pretrain` learns from."""
        return None

    def with_only(self, *fields: str) -> Self:
        """Return a copy in which all other settings have their defaults."""
        return type(self)(**{field: getattr(self, field) for field in fields})


class PrototypeSettings(MethodSettings):
    name = "prototype"
    needs_training = False
    runs_on_features = True

    head: Annotated[Literal["cosine", "linear"], "The classifier of base training"] = "cosine"
    temperature: Temperature = 16.0


LINEAR = PrototypeSettings(head="linear")


class CecSettings(MethodSettings):
    name = "cec"
    paper = "Zhang et al., CVPR 2021"

    meta_share: Annotated[
        Positive, Uniform(0.1, 1), "Meta-training epochs, as a share of --epochs"
    ] = 1.0
    backbone_lr: Annotated[Weight, LogUniform(1e-4, 5e-3), "In meta-training"] = 2e-3
    attention_lr: Annotated[
        Weight, LogUniform(5e-5, 5e-3), "In meta-training; 5e-3 in short runs"
    ] = 2e-4
    ways: Annotated[Count, Integer(5, 20), "Classes in an episode"] = 15
    shots: Annotated[Count, Choice((1, 5)), "Images that make a prototype"] = 1
    queries: Annotated[Count, "Scored images of a class"] = 15
    temperature: Temperature = 16.0

    def first_stage(self) -> MethodSettings:
        return PrototypeSettings(head="cosine", temperature=self.temperature)


class FactSettings(MethodSettings):
    name = "fact"
    has_own_loss = True
    paper = "Zhou et al., CVPR 2022"
    needs_resnet = True

    gamma: Annotated[Weight, LogUniform(1e-4, 0.1), "Weight of the virtual-class losses"] = 0.001
    alpha: Annotated[Positive, LogUniform(0.2, 4), "Mixtures are drawn from Beta(α, α)"] = 0.5
    start: Annotated[Fraction, Uniform(0, 0.3), "Share of the epochs before those losses"] = 0.0
    eta: Annotated[Fraction, Uniform(0, 0.5), "Weight of the virtual rows' vote"] = 0.1
    temperature: Temperature = 16.0

    def first_stage(self) -> MethodSettings:
        return self.with_only("gamma", "alpha", "start", "temperature")


class TeenSettings(MethodSettings):
    name = "teen"
    paper = "Wang et al., NeurIPS 2023"
    needs_training = False
    runs_on_features = True

    temperature: Temperature = 16.0
    alpha: Annotated[Fraction, Uniform(0, 0.9), "How far new prototypes move"] = 0.1
    sharpness: Annotated[
        Positive, LogUniform(4, 64), "How much the nearest base class dominates"
    ] = 16.0

    def first_stage(self) -> MethodSettings:
        return PrototypeSettings(head="cosine", temperature=self.temperature)


class S3cSettings(MethodSettings):
    name = "s3c"
    has_own_loss = True
    paper = "Kalla and Biswas, ECCV 2022"

    session_lr: Annotated[Weight, LogUniform(1e-3, 0.1), "Learning rate in later sessions"] = 0.01
    session_steps: Annotated[Count, Integer(20, 200), "Steps in each later session"] = 100
    old_weight: Annotated[Weight, LogUniform(0.5, 20), "Weight of the old prototypes' loss"] = 5.0
    temperature: Temperature = 16.0
    base_rows: Annotated[
        Literal["learned", "means"], "The base classes' rows; means in short runs"
    ] = "learned"

    def first_stage(self) -> MethodSettings:
        return self.with_only("temperature")


class WarpSettings(MethodSettings):
    name = "warp"
    paper = "Kim et al., ICLR 2023"
    needs_resnet = True

    kept: Annotated[Fraction, LogUniform(0.02, 0.5), "Share of directions that is frozen"] = 0.1
    session_lr: Annotated[Weight, LogUniform(1e-3, 0.05), "Learning rate in later sessions"] = 0.01
    session_steps: Annotated[Count, Integer(5, 100), "Steps in each later session"] = 30
    temperature: Temperature = 16.0

    def first_stage(self) -> MethodSettings:
        return LINEAR


class SavcSettings(MethodSettings):
    name = "savc"
    has_own_loss = True
    paper = "Song et al., CVPR 2023"

    transforms: Annotated[
        Literal["two", "four", "twelve"], Choice(("two", "four")), "Virtual classes for each class"
    ] = "two"
    projection: Annotated[Count, "Width of the contrastive embedding"] = 32
    momentum: Annotated[Fraction, NearOne(0.99, 0.999), "Of the key encoder"] = 0.995
    alpha: Annotated[Weight, Uniform(0.05, 1), "Weight of the large crops' contrast"] = 0.2
    beta: Annotated[Weight, Uniform(0.05, 1), "Weight of the small crops' contrast"] = 0.8
    contrast_temperature: Annotated[Positive, LogUniform(0.05, 0.2), "Divides similarities"] = 0.07
    large_area: Annotated[Fraction, "Least share of the image in a large crop"] = 0.9
    small_side: Annotated[
        Fraction, Field(gt=0), "A small crop's side, as a share of the image's"
    ] = 0.5625
    small_area_low: Annotated[Fraction, "Least share of the image in a small crop"] = 0.2
    small_area_high: Annotated[Fraction, "Largest share of the image in a small crop"] = 0.7
    temperature: Temperature = 16.0


class LimitSettings(MethodSettings):
    name = "limit"
    paper = "Zhou et al., TPAMI 2023"

    meta_epochs: Annotated[
        Count, Integer(5, 40), "Meta-training epochs; shrinks below 100 epochs"
    ] = 20
    backbone_lr: Annotated[Weight, LogUniform(2e-5, 2e-3), "In meta-training"] = 2e-4
    attention_lr: Annotated[Weight, LogUniform(5e-5, 5e-3), "In meta-training"] = 2e-4
    ways: Annotated[Count, Integer(5, 30), "Rows that a task replaces"] = 16
    shots: Annotated[Count, Choice((1, 5)), "Images that make a replaced row"] = 1
    score: Annotated[Literal["cosine", "projection"], "How a feature meets a row"] = "cosine"
    temperature: Annotated[Positive, "Multiplies a cosine, or divides a projection"] = 16.0

    def first_stage(self) -> MethodSettings:
        return LINEAR


class YourselfSettings(MethodSettings):
    name = "yourself"
    has_own_loss = True
    paper = "Tang et al., ECCV 2024"

    first_tap: Annotated[
        int, Field(ge=0, le=9), Integer(5, 8), "First of the three ViT blocks read"
    ] = 7
    kl_weight: Annotated[Weight, LogUniform(0.05, 2), "Weight of the KL loss"] = 0.5
    new_weight: Annotated[Weight, LogUniform(0.2, 4), "Weight of the new classes' loss"] = 2.0
    cosine_weight: Annotated[Weight, LogUniform(0.02, 1), "Weight of the cosine loss"] = 0.1
    relation_weight: Annotated[Weight, LogUniform(0.2, 3), "Weight of the relation loss"] = 1.0
    batch_classes: Annotated[Count, "Classes in a rectifier batch"] = 16
    batch_draws: Annotated[Count, "Draws of a class in a rectifier batch"] = 8
    ridge: Annotated[Positive, "Added to the covariances' diagonal"] = 1e-6
    rectifier_epochs: Annotated[Count, "Shrinks below 20 epochs"] = 100
    vit_batch: Annotated[Count, "The ViT's batch size"] = 256
    vit_lr: Annotated[Positive, "The ViT's peak rate, per 1024 images"] = 5e-4
    vit_final_lr: Annotated[Weight, "The ViT's last rate"] = 5e-6
    temperature: Annotated[Positive, "Multiplies the ViT's cosines"] = 12.0
    base_weight: Annotated[Weight, "Weight of the base loss; 0.5 in short runs"] = 0.0

    def first_stage(self) -> MethodSettings:
        return self.with_only("vit_batch", "vit_lr", "vit_final_lr", "temperature")

    def teacher(self) -> MethodSettings:
        return LINEAR


class IncrementalHeadSettings(MethodSettings):
    """The prototype baseline, trained with a linear classifier, with a head."""

    needs_training = False
    runs_on_features = True

    blocks: heads.AnyBlocks = "grid"
    mirror: Annotated[heads.Mirror, EITHER] = True
    turned: heads.Turned = False
    any_way_up: heads.AnyWayUp = False

    def first_stage(self) -> MethodSettings:
        return LINEAR

    def as_head(self) -> heads.HeadSettings:
        raise NotImplementedError


class IncrementalWhitenedSettings(IncrementalHeadSettings):
    name = "incremental-whitened"

    shrinkage: heads.Shrinkage = 0.1

    def as_head(self) -> heads.HeadSettings:
        return heads.WhitenedSettings(**dict(self))


class IncrementalRidgeSettings(IncrementalHeadSettings):
    name = "incremental-ridge"
    paper = heads.RidgeSettings.paper

    penalty: heads.Penalty = 0.3
    random_features: heads.RandomFeatures = 0
    calibrate: heads.Calibrate = False

    def as_head(self) -> heads.HeadSettings:
        return heads.RidgeSettings(**dict(self))


THE_EIGHT = (
    *(CecSettings, FactSettings, TeenSettings, S3cSettings),
    *(WarpSettings, SavcSettings, LimitSettings, YourselfSettings),
)


def _published(**by_method: Params) -> dict[str, Params]:
    shared = ("lr", "batch_size")
    return {
        method: {
            key if key in shared else f"{method}.{key}": value for key, value in values.items()
        }
        for method, values in by_method.items()
    }


_LARGE_CROPS: Params = {"projection": 128, "momentum": 0.999, "large_area": 0.2}
_LARGE_CROPS |= {"small_area_low": 0.05, "small_area_high": 0.14}
_LARGE_BATCHES: Params = {"first_tap": 8, "new_weight": 0.5, "batch_classes": 32, "batch_draws": 32}

# Where the published values for a benchmark differ from CIFAR-100's.
MINI_IMAGENET = _published(
    fact={"gamma": 0.01, "start": 0.15},
    teen={"temperature": 32.0, "alpha": 0.5},
    savc=_LARGE_CROPS | {"transforms": "twelve", "small_side": 50 / 84},
    limit={"score": "projection", "temperature": 0.5},
    yourself=_LARGE_BATCHES | {"kl_weight": 0.1, "vit_lr": 1e-3, "vit_final_lr": 1e-6},
)
_FINE_TUNING: Params = {"lr": 0.01, "batch_size": 128}
CUB200 = _published(
    prototype=_FINE_TUNING,
    cec=_FINE_TUNING,
    fact={"lr": 0.005, "batch_size": 256, "gamma": 0.01, "alpha": 2.0},
    teen=_FINE_TUNING | {"lr": 0.004, "temperature": 32.0, "alpha": 0.5},
    s3c=_FINE_TUNING | {"lr": 0.03},
    warp=_FINE_TUNING,
    savc=_FINE_TUNING | _LARGE_CROPS | {"lr": 0.002, "small_side": 96 / 224},
    limit=_FINE_TUNING | {"meta_epochs": 40, "score": "projection"},
    yourself=_FINE_TUNING | _LARGE_BATCHES | {"kl_weight": 1.0, "ridge": 1e-5, "vit_batch": 128},
)
CUB200["joint-paper"] = {"cmo.mix_prob": 0.1, "batch_size": 256}
