"""Resampling techniques: each setting with its search range and its published default."""

from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from spaces.ranges import EITHER, Choice, Integer, LogUniform, Uniform
from spaces.settings import Fraction, Params, Technique

Power = Annotated[float, Field(ge=0, le=10)]


class CmoSettings(Technique):
    name = "cmo"
    paper = "Park et al., CVPR 2022"
    taxonomy = "resampling"
    views = "CutMix with images of rare classes"

    mix_prob: Annotated[
        Fraction, Uniform(0.05, 1), "Chance that a batch is mixed with rare-class images"
    ] = 0.5
    power: Annotated[Power, Uniform(0.5, 1.5), "Those images are drawn with chance ∝ n^−power"] = (
        1.0
    )
    beta: Annotated[
        float, Field(gt=0), LogUniform(0.25, 4), "The pasted share is drawn from Beta(β, β)"
    ] = 1.0
    warmup: Annotated[int, Field(ge=0), "First epochs without mixing; shrinks below 100 epochs"] = 4
    cooldown: Annotated[
        int, Field(ge=0), Integer(0, 10), "Last epochs without mixing; shrinks below 100 epochs"
    ] = 1
    mode: Annotated[Literal["cutmix", "mixup"], "How two images are mixed"] = "cutmix"


# A generator costs more than a trial, so trials choose among three and share them.
GENERATORS: dict[str, Params] = {
    "published": {"gen_epochs": 200, "gen_lr": 2e-4, "latent_dim": 600, "penalty": "aligned"},
    "quick": {"gen_epochs": 50, "gen_lr": 1e-3, "latent_dim": 300, "penalty": "aligned"},
    "shifted": {"gen_epochs": 100, "gen_lr": 5e-4, "latent_dim": 300, "penalty": "shifted"},
}


class DeepSmoteSettings(Technique):
    name = "deepsmote"
    paper = "Dablain et al., IEEE TNNLS 2022"
    taxonomy = "resampling"
    views = "images from an autoencoder of the same training set"

    generator: Annotated[
        Literal["published", "quick", "shifted"],
        Choice((*GENERATORS,)),
        "A preset for the four last settings",
    ] = "published"
    k: Annotated[int, Field(ge=1), Integer(1, 4), "Neighbours to interpolate with"] = 2
    fill: Annotated[
        Fraction, Uniform(0.1, 1), "Classes are filled to this share of the largest"
    ] = 1.0
    augment_synthetic: Annotated[bool, EITHER, "Crop and flip the synthetic images too"] = False
    # These four come from `generator` unless they are given.
    gen_epochs: Annotated[int, Field(ge=1), "The autoencoder's epochs; shrinks below 100 epochs"]
    gen_lr: Annotated[float, Field(gt=0), "The autoencoder's learning rate"]
    latent_dim: Annotated[int, Field(ge=1, le=10_000), "Size of an image's code"]
    penalty: Annotated[Literal["aligned", "shifted"], "Form of the autoencoder's second loss"]

    @model_validator(mode="before")
    @classmethod
    def _fill_from_generator(cls, values: dict[str, Any]) -> dict[str, Any]:
        return GENERATORS.get(values.get("generator", ""), GENERATORS["published"]) | values

    def generator_params(self) -> Params:
        return {self.key(field): getattr(self, field) for field in GENERATORS["published"]}


class BalancedBatchSettings(Technique):
    name = "balanced-batch"
    paper = "Ghosh et al., 2024"
    taxonomy = "resampling"
    runs_on_features = True

    power: Annotated[Power, Uniform(0.25, 1), "Images are drawn with chance ∝ n^−power"] = 1.0
