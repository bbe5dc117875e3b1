"""Reweighting techniques: each setting with its search range and its published default."""

from typing import Annotated, Literal, Self

from pydantic import Field

from spaces.ranges import EITHER, LogUniform, NearOne, Uniform
from spaces.settings import Fraction, Technique


class LdamSettings(Technique):
    name = "ldam"
    paper = "Cao et al., NeurIPS 2019"
    taxonomy = "reweighting"
    uses_counts = True

    max_margin: Annotated[float, Field(ge=0), Uniform(0.1, 1), "The smallest class's margin"] = 0.5
    scale: Annotated[
        float, Field(gt=0), LogUniform(8, 64), "Multiplies the cosine head's scores"
    ] = 30.0
    drw: Annotated[bool, EITHER, "Reweight the classes in the last epochs"] = True
    drw_start: Annotated[Fraction, Uniform(0.5, 0.9), "Share of the epochs before reweighting"] = (
        0.8
    )
    drw_beta: Annotated[Fraction, "β of those class weights"] = 0.9999

    def canonical(self) -> Self:
        return self if self.drw else self.model_copy(update={"drw_start": type(self)().drw_start})

    def in_base_session(self) -> Self:
        return type(self)(scale=self.scale, max_margin=0, drw=False)


class ClassBalancedSettings(Technique):
    name = "class-balanced"
    paper = "Cui et al., CVPR 2019"
    taxonomy = "reweighting"
    uses_counts = True

    beta: Annotated[Fraction, NearOne(0.9, 0.9999), "1 weights by inverse frequency"] = 1.0
    reduction: Annotated[
        Literal["weighted_mean", "batch_mean"], "What the weighted losses are divided by"
    ] = "weighted_mean"


class BalancedSoftmaxSettings(Technique):
    name = "balanced-softmax"
    paper = "Ren et al., NeurIPS 2020"
    taxonomy = "reweighting"
    uses_counts = True

    tau: Annotated[float, Field(ge=0), Uniform(0.5, 2), "Strength of the log prior"] = 1.0
    smooth_to: Annotated[
        Literal["uniform", "prior"],
        "What label smoothing spreads a label over; prior unless --as-published",
    ] = "uniform"


class EtfSettings(Technique):
    name = "etf"
    paper = "Yang et al., NeurIPS 2022"
    taxonomy = "reweighting"
    runs_on_features = False  # only training can bring features to its fixed classifier

    batch_lengths: Annotated[bool, EITHER, "Weight classes by their rarity in the batch"] = True
    bn_affine: Annotated[bool, EITHER, "Train the feature BatchNorm's scale and shift"] = False

    def in_base_session(self) -> Self:
        return self
