"""One FSCIL method and one reweighting technique: pip install ./examples/plugin"""

from typing import Annotated

import torch
from torch import Tensor

from search import plugins


class CentredSettings(plugins.MethodSettings):
    name = "centred"

    strength: Annotated[float, plugins.Uniform(0, 1)] = 1.0

    def first_stage(self) -> plugins.MethodSettings:
        return plugins.PrototypeSettings()  # so all its trials share one base training


class Centred(plugins.FscilMethod):
    """Class means after subtracting the mean base feature, as in SimpleShot (Wang et al., 2019)."""

    Settings = CentredSettings

    def __init__(self, settings: CentredSettings, setup: plugins.Setup) -> None:
        super().__init__(settings, setup)
        self.register_buffer("centre", torch.zeros(self.backbone.width))

    def fit_base(self, base: plugins.BaseSession) -> None:
        self.centre = self.settings.strength * base.extract(self.features).mean(dim=0)
        self.replace_rows(base)

    def features(self, images: Tensor) -> Tensor:
        return super().features(images) - self.centre


class FocalSettings(plugins.Technique):
    name = "focal"
    taxonomy = "reweighting"

    gamma: Annotated[float, plugins.Uniform(1, 4)] = 2.0


class Focal(plugins.CrossEntropy):
    """Lin et al., ICCV 2017: (1 − p)^γ times the cross-entropy."""

    Settings = FocalSettings

    def __init__(self, settings: FocalSettings, session) -> None:
        super().__init__(session)
        self.gamma = settings.gamma

    def losses(self, scores: Tensor, labels: Tensor, targets: plugins.Targets) -> Tensor:
        entropy = super().losses(scores, labels, targets)
        return (1 - (-entropy).exp()) ** self.gamma * entropy
