"""Reweighting techniques: each setting with its search range and its published default."""

from typing import Annotated, Literal, Self

from pydantic import Field

from spaces.ranges import EITHER, LogUniform, NearOne, Uniform
from spaces.settings import Fraction, Technique


class LdamSettings(Technique):
    name = "ldam"
    taxonomy = "reweighting"
    uses_counts = True

    max_margin: Annotated[float, Field(ge=0), Uniform(0.1, 1)] = 0.5
    scale: Annotated[float, Field(gt=0), LogUniform(8, 64)] = 30.0
    drw: Annotated[bool, EITHER] = True
    drw_start: Annotated[Fraction, Uniform(0.5, 0.9)] = 0.8
    drw_beta: Fraction = 0.9999

    def canonical(self) -> Self:
        return self if self.drw else self.model_copy(update={"drw_start": type(self)().drw_start})

    def in_base_session(self) -> Self:
        return type(self)(scale=self.scale, max_margin=0, drw=False)


class ClassBalancedSettings(Technique):
    name = "class-balanced"
    taxonomy = "reweighting"
    uses_counts = True

    beta: Annotated[Fraction, NearOne(0.9, 0.9999)] = 1.0
    reduction: Literal["weighted_mean", "batch_mean"] = "weighted_mean"


class BalancedSoftmaxSettings(Technique):
    name = "balanced-softmax"
    taxonomy = "reweighting"
    uses_counts = True

    tau: Annotated[float, Field(ge=0), Uniform(0.5, 2)] = 1.0


class EtfSettings(Technique):
    name = "etf"
    taxonomy = "reweighting"

    batch_lengths: Annotated[bool, EITHER] = True
    bn_affine: Annotated[bool, EITHER] = False

    def in_base_session(self) -> Self:
        return self
