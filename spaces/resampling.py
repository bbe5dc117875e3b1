"""Resampling techniques: each setting with its search range and its published default."""

from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from spaces.ranges import EITHER, Choice, Integer, LogUniform, Uniform
from spaces.settings import Fraction, Params, Technique

Power = Annotated[float, Field(ge=0, le=10)]


class CmoSettings(Technique):
    name = "cmo"
    taxonomy = "resampling"
    views = "CutMix with images of rare classes"

    mix_prob: Annotated[Fraction, Uniform(0.05, 1)] = 0.5
    power: Annotated[Power, Uniform(0.5, 1.5)] = 1.0
    beta: Annotated[float, Field(gt=0), LogUniform(0.25, 4)] = 1.0
    warmup: Annotated[int, Field(ge=0)] = 4
    cooldown: Annotated[int, Field(ge=0), Integer(0, 10)] = 1
    mode: Literal["cutmix", "mixup"] = "cutmix"


# A generator costs more than a trial, so trials choose among three and share them.
GENERATORS: dict[str, Params] = {
    "published": {"gen_epochs": 200, "gen_lr": 2e-4, "latent_dim": 600, "penalty": "aligned"},
    "quick": {"gen_epochs": 50, "gen_lr": 1e-3, "latent_dim": 300, "penalty": "aligned"},
    "shifted": {"gen_epochs": 100, "gen_lr": 5e-4, "latent_dim": 300, "penalty": "shifted"},
}


class DeepSmoteSettings(Technique):
    name = "deepsmote"
    taxonomy = "resampling"
    views = "images from an autoencoder of the same training set"

    generator: Annotated[Literal["published", "quick", "shifted"], Choice((*GENERATORS,))] = (
        "published"
    )
    k: Annotated[int, Field(ge=1), Integer(1, 4)] = 2
    fill: Annotated[Fraction, Uniform(0.1, 1)] = 1.0
    augment_synthetic: Annotated[bool, EITHER] = False
    # These four come from `generator` unless they are given.
    gen_epochs: Annotated[int, Field(ge=1)]
    gen_lr: Annotated[float, Field(gt=0)]
    latent_dim: Annotated[int, Field(ge=1, le=10_000)]
    penalty: Literal["aligned", "shifted"]

    @model_validator(mode="before")
    @classmethod
    def _fill_from_generator(cls, values: dict[str, Any]) -> dict[str, Any]:
        return GENERATORS.get(values.get("generator", ""), GENERATORS["published"]) | values

    def generator_params(self) -> Params:
        return {self.key(field): getattr(self, field) for field in GENERATORS["published"]}


class BalancedBatchSettings(Technique):
    name = "balanced-batch"
    taxonomy = "resampling"

    power: Annotated[Power, Uniform(0.25, 1)] = 1.0
