"""Kang et al., "Decoupling Representation and Classifier", ICLR 2020: w / ‖w‖^τ."""

from torch import Tensor

from spaces.heads import TauNormSettings
from trainers.heads.head import Head, TrainingFeatures


class TauNorm(Head):
    settings: TauNormSettings
    row_norms: Tensor

    def __init__(self, settings: TauNormSettings, base_classes: int) -> None:
        super().__init__(settings, base_classes)
        self.declare("row_norms")

    def fit(self, train: TrainingFeatures) -> None:
        self.row_norms = train.row_norms

    def forward(self, features: Tensor, logits: Tensor) -> Tensor:
        return logits / self.row_norms.pow(self.settings.tau)
