"""Changes to a trained model's classifier that need no training. They go beyond the paper."""

from typing import Annotated, Self

from pydantic import Field

from spaces.ranges import EITHER, LogUniform, Uniform
from spaces.settings import Fraction, Technique


class ClassMeanSettings(Technique):
    name = "class-mean"
    taxonomy = "head"

    calibrate: Annotated[bool, EITHER] = False
    alpha: Annotated[Fraction, Uniform(0, 0.9)] = 0.1
    sharpness: Annotated[float, Field(gt=0), LogUniform(4, 64)] = 16.0

    def canonical(self) -> Self:
        return self if self.calibrate else type(self)()


class TauNormSettings(Technique):
    name = "tau-norm"
    taxonomy = "head"

    tau: Annotated[float, Uniform(0, 2)] = 1.0


class LogitAdjustSettings(Technique):
    name = "logit-adjust"
    taxonomy = "head"

    # Below 0 it takes back some of a recipe's overcorrection.
    strength: Annotated[float, Uniform(-1, 2)] = 1.0
