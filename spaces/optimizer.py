"""Optimizer techniques: each setting with its search range and its published default."""

from typing import Annotated, Literal

from pydantic import Field

from spaces.ranges import LogUniform
from spaces.settings import Technique

Radius = Annotated[float, Field(ge=0), LogUniform(0.01, 0.5)]


class ImbSamSettings(Technique):
    name = "imbsam"
    taxonomy = "optimizer"

    rho: Radius = 0.05
    tail_weight: Annotated[float, Field(ge=0), LogUniform(1, 4)] = 2.0
    bn_second_pass: Literal["update", "freeze"] = "update"


class SamSettings(Technique):
    name = "sam"
    taxonomy = "optimizer"
    opt_in = True  # a control for ImbSAM, not an imbalance technique

    rho: Radius = 0.05
    bn_second_pass: Literal["update", "freeze"] = "update"
