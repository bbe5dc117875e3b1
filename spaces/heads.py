"""Changes to a trained model's classifier that need no training. They go beyond the paper."""

from typing import Annotated, Self

from pydantic import Field

from spaces.ranges import EITHER, LogUniform, Uniform
from spaces.settings import Fraction, Technique


class ClassMeanSettings(Technique):
    name = "class-mean"
    taxonomy = "head"
    needs_training = False

    calibrate: Annotated[bool, EITHER, "Move new means towards similar base ones, as TEEN does"] = (
        False
    )
    alpha: Annotated[Fraction, Uniform(0, 0.9), "How far they move"] = 0.1
    sharpness: Annotated[
        float, Field(gt=0), LogUniform(4, 64), "How much the nearest base class dominates"
    ] = 16.0

    def canonical(self) -> Self:
        return self if self.calibrate else type(self)()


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
