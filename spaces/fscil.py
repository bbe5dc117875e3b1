"""FSCIL methods: each setting with its search range and its published default for CIFAR-100."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field

from spaces.ranges import Choice, Integer, LogUniform, NearOne, Uniform
from spaces.settings import Fraction, Params, Technique

Positive = Annotated[float, Field(gt=0)]
Weight = Annotated[float, Field(ge=0)]
Count = Annotated[int, Field(ge=1)]
Temperature = Annotated[Positive, Choice((8.0, 16.0, 32.0))]


class MethodSettings(Technique):
    """The settings of one FSCIL method."""

    taxonomy = "fscil"
    needs_training: ClassVar[bool] = True  # False if `--epochs 0` makes sense

    def first_stage(self) -> "MethodSettings":
        """Whose `pretrain` gives this method's first weights. Equal ones are trained once."""
        return self

    def teacher(self) -> "MethodSettings | None":
        """A first stage that this method's own `pretrain` learns from."""
        return None

    def with_only(self, *fields: str) -> Self:
        """The other settings at their defaults."""
        return type(self)(**{field: getattr(self, field) for field in fields})


class PrototypeSettings(MethodSettings):
    name = "prototype"
    needs_training = False

    head: Literal["cosine", "linear"] = "cosine"  # of base training
    temperature: Temperature = 16.0


COSINE, LINEAR = PrototypeSettings(), PrototypeSettings(head="linear")


class CecSettings(MethodSettings):
    name = "cec"

    meta_share: Annotated[Positive, Uniform(0.1, 1)] = 1.0  # of `--epochs`
    backbone_lr: Annotated[Weight, LogUniform(1e-4, 5e-3)] = 2e-3
    attention_lr: Annotated[Weight, LogUniform(5e-5, 5e-3)] = 2e-4
    ways: Annotated[Count, Integer(5, 20)] = 15
    shots: Annotated[Count, Choice((1, 5))] = 1
    queries: Count = 15

    def first_stage(self) -> MethodSettings:
        return COSINE


class FactSettings(MethodSettings):
    name = "fact"

    gamma: Annotated[Weight, LogUniform(1e-4, 0.1)] = 0.001
    alpha: Annotated[Positive, LogUniform(0.2, 4)] = 0.5
    start: Annotated[Fraction, Uniform(0, 0.3)] = 0.0  # as a share of the epochs
    eta: Annotated[Fraction, Uniform(0, 0.5)] = 0.1

    def first_stage(self) -> MethodSettings:
        return self.with_only("gamma", "alpha", "start")


class TeenSettings(MethodSettings):
    name = "teen"
    needs_training = False

    temperature: Temperature = 16.0
    alpha: Annotated[Fraction, Uniform(0, 0.9)] = 0.1
    sharpness: Annotated[Positive, LogUniform(4, 64)] = 16.0

    def first_stage(self) -> MethodSettings:
        return PrototypeSettings(temperature=self.temperature)


class S3cSettings(MethodSettings):
    name = "s3c"

    session_lr: Annotated[Weight, LogUniform(1e-3, 0.1)] = 0.01
    session_steps: Annotated[Count, Integer(20, 200)] = 100
    old_weight: Annotated[Weight, LogUniform(0.5, 20)] = 5.0

    def first_stage(self) -> MethodSettings:
        return self.with_only()


class WarpSettings(MethodSettings):
    name = "warp"

    kept: Annotated[Fraction, LogUniform(0.02, 0.5)] = 0.1
    session_lr: Annotated[Weight, LogUniform(1e-3, 0.05)] = 0.01
    session_steps: Annotated[Count, Integer(5, 100)] = 30

    def first_stage(self) -> MethodSettings:
        return LINEAR


class SavcSettings(MethodSettings):
    name = "savc"

    transforms: Annotated[Literal["two", "four", "twelve"], Choice(("two", "four"))] = "two"
    projection: Count = 32
    momentum: Annotated[Fraction, NearOne(0.99, 0.999)] = 0.995
    alpha: Annotated[Weight, Uniform(0.05, 1)] = 0.2
    beta: Annotated[Weight, Uniform(0.05, 1)] = 0.8
    contrast_temperature: Annotated[Positive, LogUniform(0.05, 0.2)] = 0.07
    large_area: Fraction = 0.9  # the least
    small_side: Annotated[Fraction, Field(gt=0)] = 0.5625  # as a share of the image's
    small_area_low: Fraction = 0.2
    small_area_high: Fraction = 0.7


class LimitSettings(MethodSettings):
    name = "limit"

    meta_epochs: Annotated[Count, Integer(5, 40)] = 20
    backbone_lr: Annotated[Weight, LogUniform(2e-5, 2e-3)] = 2e-4
    attention_lr: Annotated[Weight, LogUniform(5e-5, 5e-3)] = 2e-4
    ways: Annotated[Count, Integer(5, 30)] = 16
    shots: Annotated[Count, Choice((1, 5))] = 1
    score: Literal["cosine", "projection"] = "cosine"
    temperature: Positive = 16.0  # multiplies a cosine, and divides a projection

    def first_stage(self) -> MethodSettings:
        return LINEAR


class YourselfSettings(MethodSettings):
    name = "yourself"

    first_tap: Annotated[int, Field(ge=0, le=9), Integer(5, 8)] = 7
    kl_weight: Annotated[Weight, LogUniform(0.05, 2)] = 0.5
    new_weight: Annotated[Weight, LogUniform(0.2, 4)] = 2.0
    cosine_weight: Annotated[Weight, LogUniform(0.02, 1)] = 0.1
    relation_weight: Annotated[Weight, LogUniform(0.2, 3)] = 1.0
    batch_classes: Count = 16
    batch_draws: Count = 8
    ridge: Positive = 1e-6
    rectifier_epochs: Count = 100
    vit_batch: Count = 256
    vit_lr: Positive = 5e-4  # per 1024 images
    vit_final_lr: Weight = 5e-6

    def first_stage(self) -> MethodSettings:
        return self.with_only("vit_batch", "vit_lr", "vit_final_lr")

    def teacher(self) -> MethodSettings:
        return LINEAR


THE_EIGHT = (
    *(CecSettings, FactSettings, TeenSettings, S3cSettings),
    *(WarpSettings, SavcSettings, LimitSettings, YourselfSettings),
)


def _published(**by_method: Params) -> dict[str, Params]:
    shared = ("lr", "batch_size")
    return {
        method: {key if key in shared else f"{method}.{key}": value for key, value in own.items()}
        for method, own in by_method.items()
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
    s3c=_FINE_TUNING | {"lr": 0.03, "session_lr": 0.003},
    warp=_FINE_TUNING,
    savc=_FINE_TUNING | _LARGE_CROPS | {"lr": 0.002, "small_side": 96 / 224},
    limit=_FINE_TUNING | {"meta_epochs": 40, "score": "projection"},
    yourself=_FINE_TUNING | _LARGE_BATCHES | {"kl_weight": 1.0, "ridge": 1e-5, "vit_batch": 128},
)
CUB200["joint-paper"] = {"cmo.mix_prob": 0.1, "batch_size": 256}
