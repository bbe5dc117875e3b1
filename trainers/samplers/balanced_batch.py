"""Balanced batches, as in Ghosh et al., "The class imbalance problem in deep learning", 2024.

An epoch is as many independent draws as there are images, each image with chance ∝ n_c^(−power).
So batches are balanced in expectation only.
"""

import numpy as np
from numpy.typing import NDArray

from spaces.resampling import BalancedBatchSettings
from trainers.data.dataset import Indices
from trainers.samplers.resampler import Shuffle, TrainingSet


class WeightedDraws:
    def __init__(self, labels: Indices, power: float) -> None:
        weights = np.bincount(labels)[labels].astype(float) ** -power
        self.chances = weights / weights.sum()
        self.expected_counts = len(labels) * np.bincount(labels, self.chances)

    def epoch(self, rng: np.random.Generator) -> Indices:
        return rng.choice(len(self.chances), len(self.chances), p=self.chances)


class BalancedBatch(Shuffle):
    def __init__(self, settings: BalancedBatchSettings, data: TrainingSet) -> None:
        super().__init__(data)
        self.draws = WeightedDraws(data.view.images.labels, settings.power)

    def effective_counts(self) -> NDArray[np.floating | np.integer]:
        return self.draws.expected_counts

    def order(self, rng: np.random.Generator) -> Indices:
        return self.draws.epoch(rng)
