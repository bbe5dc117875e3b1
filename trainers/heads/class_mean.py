"""The cosine to each class's mean feature, with TEEN's calibration if it is asked for."""

import torch
import torch.nn.functional as F
from torch import Tensor

from spaces.heads import ClassMeanSettings
from trainers.heads.cosine import TEMPERATURE, calibrated, cosine
from trainers.heads.head import Head, TrainingFeatures, means_by_class


class ClassMean(Head):
    settings: ClassMeanSettings
    class_means: Tensor

    def __init__(self, settings: ClassMeanSettings, base_classes: int) -> None:
        super().__init__(settings, base_classes)
        self.declare("class_means")

    def fit(self, train: TrainingFeatures) -> None:
        self.learn(train.features, train.labels, train.seed)

    def learn(self, features: Tensor, labels: Tensor, seed: int) -> None:
        """Add whole classes, whose labels follow those that it has."""
        self.class_means = torch.cat([self.class_means, means_by_class(features, labels)])

    def forward(self, features: Tensor, logits: Tensor) -> Tensor:
        means, settings = F.normalize(self.class_means), self.settings
        if settings.calibrate:
            base, new = means[: self.base_classes], means[self.base_classes :]
            means = torch.cat([base, calibrated(new, base, settings.alpha, settings.sharpness)])
        return TEMPERATURE * cosine(features, means)
