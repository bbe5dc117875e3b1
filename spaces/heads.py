"""What is fitted after training: a head on the features, and an offset. The paper has neither."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field

from spaces.ranges import EITHER, Choice, Integer, LogUniform, Uniform
from spaces.settings import Fraction, Params, Technique

Blocks = Annotated[
    Literal["last", "two-stages", "grid", "patches"],
    "Read the last block; every block of the last two stages, whole or on a grid; or "
    "the last with its maximum over patches",
]
Mirror = Annotated[bool, "Read the mirrored image too, where flips are allowed; doubles the FLOPs"]
Turned = Annotated[bool, "Read the image upside down too, which suits `turns`; doubles the FLOPs"]
AnyWayUp = Annotated[
    bool, "Average over the quarter turns, for images without a top; four times the FLOPs"
]
TURNED_VIEWS = ("turned", "any_way_up")
AnyBlocks = Annotated[Blocks, Choice(("last", "two-stages", "grid"))]
Shrinkage = Annotated[
    Fraction, Field(gt=0), LogUniform(0.01, 0.9), "Near 1 it whitens little; suits few images"
]
Penalty = Annotated[float, Field(gt=0), LogUniform(0.03, 10), "λ, relative to the mean variance"]
RandomFeatures = Annotated[
    int, Field(ge=0, le=10_000), Choice((0, 2000)), "Width of RanPAC's random layer; 0 has none"
]
Calibrate = Annotated[bool, EITHER, "Replace shots by draws that borrow from similar base classes"]


class HeadSettings(Technique):
    """The settings of a head that reads features."""

    taxonomy = "head"
    needs_training = False

    blocks: Blocks = "last"
    mirror: Mirror = False
    turned: Turned = False
    any_way_up: AnyWayUp = False


class ClassMeanSettings(HeadSettings):
    name = "class-mean"

    calibrate: Annotated[bool, EITHER, "Move new means towards similar base ones, as TEEN does"] = (
        False
    )
    alpha: Annotated[Fraction, Uniform(0, 0.9), "How far they move"] = 0.1
    sharpness: Annotated[
        float, Field(gt=0), LogUniform(4, 64), "How much the nearest base class dominates"
    ] = 16.0

    def canonical(self) -> Self:
        reading = self.model_dump(include=set(HeadSettings.model_fields))
        return self if self.calibrate else type(self)(**reading)


class TauNormSettings(Technique):
    name = "tau-norm"
    paper = "Kang et al., ICLR 2020"
    taxonomy = "head"

    tau: Annotated[
        float, Uniform(0, 2), "Divides weights by their length^τ; no effect on LDAM and ETF"
    ] = 1.0


class LogitAdjustSettings(Technique):
    name = "logit-adjust"
    paper = "Menon et al., ICLR 2021"
    taxonomy = "head"

    strength: Annotated[
        float, Uniform(-1, 2), "Subtracts strength·log n; below 0 it undoes overcorrection"
    ] = 1.0


class WideHeadSettings(HeadSettings):
    """A head that reads all that it can, and whose search tries less too."""

    blocks: AnyBlocks = "grid"
    mirror: Annotated[Mirror, EITHER] = True


class WhitenedSettings(WideHeadSettings):
    name = "whitened"

    shrinkage: Shrinkage = 0.1


class RidgeSettings(WideHeadSettings):
    name = "ridge"
    paper = "McDonnell et al., NeurIPS 2023"

    penalty: Penalty = 0.3
    random_features: RandomFeatures = 0
    calibrate: Calibrate = False


class CrtSettings(WideHeadSettings):
    name = "crt"
    paper = "Kang et al., ICLR 2020"

    lr: Annotated[float, Field(gt=0), LogUniform(0.02, 0.5), "Peak learning rate"] = 0.2
    weight_decay: Annotated[float, Field(ge=0), LogUniform(1e-4, 1e-2), "On its rows"] = 5e-4
    epochs: Annotated[int, Field(ge=1, le=1000), Integer(2, 20), "Passes over the features"] = 10


class BestHeadSettings(Technique):
    """Whichever of `candidates` does best on validation."""

    name = "best-head"
    taxonomy = "head"
    opt_in = True

    turned: Turned = False
    any_way_up: AnyWayUp = False


class OffsetSettings(Technique):
    name = "offset"
    paper = "Chao et al., ECCV 2016"
    taxonomy = "balance"
    needs_training = False


# These learn a class from its own images alone, so an FSCIL method can take them.
INCREMENTAL_HEADS = (ClassMeanSettings, WhitenedSettings, RidgeSettings)
# A search with `--paper-only` leaves these out.
EXTENDED_HEADS = (WhitenedSettings, RidgeSettings, CrtSettings)


def turned_views_in(params: Params) -> Params:
    """Return the settings that switch on a turned view, of whichever head."""
    return {key: on for key, on in params.items() if on and key.partition(".")[2] in TURNED_VIEWS}


def candidates(head: Technique | None) -> list[Technique | None]:
    """List the heads that a recipe's head stands for. None is the model's own classifier.

    Stored jobs name a place in the list of `best-head`, so that list may only grow at its end.
    """
    if not isinstance(head, BestHeadSettings):
        return [head]
    whole: dict[str, Any] = {"blocks": "two-stages"}
    heads: list[HeadSettings] = [
        ClassMeanSettings(),
        WhitenedSettings(blocks="last", mirror=False),
        WhitenedSettings(blocks="last"),
        *(WhitenedSettings(**whole, shrinkage=shrinkage) for shrinkage in (0.02, 0.1, 0.5)),
        RidgeSettings(**whole),
        RidgeSettings(**whole, penalty=1, random_features=2000, calibrate=True),
        CrtSettings(**whole),
        *(WhitenedSettings(blocks="grid", shrinkage=shrinkage) for shrinkage in (0.1, 0.5)),
    ]
    return [None, *(each.model_copy(update=dict(head)) for each in heads)]
