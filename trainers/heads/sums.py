"""Heads that need only sums over each class, so that they can learn without the old images."""

from typing import Any, ClassVar

import torch
from torch import Tensor

from trainers.heads.head import Head, TrainingFeatures, means_by_class


class SumsHead(Head):
    means: Tensor  # [class, d]
    scatter: Tensor  # [d, d]: the weighted sum of (x − μ_y)(x − μ_y)ᵀ over all images
    sums: ClassVar[tuple[str, ...]] = ("scatter",)

    def __init__(self, settings: Any, base_classes: int) -> None:
        super().__init__(settings, base_classes)
        self.declare("means", *self.sums)

    def fit(self, train: TrainingFeatures) -> None:
        self.learn(train.features, train.labels, train.seed)
        for name in self.sums:
            setattr(self, name, self.means.new_empty(0))

    def learn(self, features: Tensor, labels: Tensor, seed: int) -> None:
        """Add whole classes, whose labels follow those that it has, and solve again."""
        self.add(features, labels, seed)
        self.solve()

    def add(self, features: Tensor, labels: Tensor, seed: int) -> None:
        """Add whole classes, by calling `accumulate`."""
        raise NotImplementedError

    def solve(self) -> None:
        raise NotImplementedError

    def accumulate(self, features: Tensor, labels: Tensor, balanced: bool) -> None:
        """Add whole classes to the sums. Each image weighs 1, or if `balanced` each class does."""
        _, classes, counts = labels.unique(return_inverse=True, return_counts=True)
        means = means_by_class(features, labels)
        deviations = means[classes].sub_(features)
        if balanced:
            deviations /= counts[classes, None].sqrt()
        scatter = deviations.T @ deviations
        self.scatter = self.scatter + scatter if len(self.means) else scatter
        self.means = torch.cat([self.means, means])
