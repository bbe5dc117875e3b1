"""Menon et al., "Long-tail learning via logit adjustment", ICLR 2021: u − strength·log n."""

from torch import Tensor

from spaces.heads import LogitAdjustSettings
from trainers.heads.head import Head, TrainingFeatures


class LogitAdjust(Head):
    settings: LogitAdjustSettings
    counts: Tensor

    def __init__(self, settings: LogitAdjustSettings, base_classes: int) -> None:
        super().__init__(settings, base_classes)
        self.declare("counts")

    def fit(self, train: TrainingFeatures) -> None:
        self.counts = train.counts

    def forward(self, features: Tensor, logits: Tensor) -> Tensor:
        return logits - self.settings.strength * self.counts.log()
