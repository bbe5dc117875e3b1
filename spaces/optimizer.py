"""Optimizer techniques: each setting with its search range and its published default."""

from typing import Annotated, Literal

from pydantic import Field

from spaces.ranges import LogUniform
from spaces.settings import Technique

Radius = Annotated[float, Field(ge=0), LogUniform(0.01, 0.5)]


class ImbSamSettings(Technique):
    name = "imbsam"
    paper = "Zhou et al., ICCV 2023"
    taxonomy = "optimizer"

    rho: Annotated[Radius, "Radius of the perturbation"] = 0.05
    tail_weight: Annotated[
        float, Field(ge=0), LogUniform(1, 4), "Weight of the new classes' loss"
    ] = 2.0
    bn_second_pass: Annotated[
        Literal["update", "freeze"], "Whether the second pass moves BatchNorm's averages"
    ] = "update"


class SamSettings(Technique):
    name = "sam"
    paper = "Foret et al., ICLR 2021"
    taxonomy = "optimizer"
    opt_in = True  # a control for ImbSAM, not an imbalance technique

    rho: Annotated[Radius, "Radius of the perturbation"] = 0.05
    bn_second_pass: Annotated[
        Literal["update", "freeze"], "Whether the second pass moves BatchNorm's averages"
    ] = "update"
