"""Park et al., "The Majority Can Help the Minority", CVPR 2022.

A second stream draws images with chance ∝ n_c^(−power). With chance `mix_prob`, a batch gets one
box of it pasted in (CutMix), and λ is the share of the image that the box leaves.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from spaces.experiment import fit_epochs
from spaces.resampling import CmoSettings
from trainers.engine.batches import Batch, BatchPlan, Targets
from trainers.engine.hardware import upload
from trainers.samplers.balanced_batch import WeightedDraws
from trainers.samplers.resampler import Shuffle, TrainingSet

MEAN_BOX_AREA = 1 / 3  # after cutting at the border, for β = 1


def cut_box(shape: Sequence[int], lam: float, centre: Sequence[int]) -> NDArray[np.bool_]:
    box = np.zeros(shape, bool)
    halves = (int(side * math.sqrt(1 - lam)) // 2 for side in shape)
    rows, columns = (
        slice(max(0, c - half), c + half) for c, half in zip(centre, halves, strict=True)
    )
    box[rows, columns] = True
    return box


class Cmo(Shuffle):
    def __init__(self, settings: CmoSettings, data: TrainingSet) -> None:
        super().__init__(data)
        self.settings = settings
        self.second_stream = WeightedDraws(data.view.images.labels, settings.power)
        epochs = data.experiment.epochs
        self.mixing_epochs = range(
            fit_epochs(settings.warmup, epochs), epochs - fit_epochs(settings.cooldown, epochs)
        )

    def effective_counts(self) -> NDArray[np.floating | np.integer]:
        mixed_share = self.settings.mix_prob * MEAN_BOX_AREA
        mixed_counts = self.second_stream.expected_counts
        return (1 - mixed_share) * self.real_counts + mixed_share * mixed_counts

    def orders(self, epoch: int, rng: np.random.Generator) -> Iterator[BatchPlan]:
        ordinary = self.planned(self.order(rng), rng)
        second = self.planned(self.second_stream.epoch(rng), rng)
        mixes = (rng.random(len(ordinary)) < self.settings.mix_prob) & (epoch in self.mixing_epochs)
        masks = np.array([self._mask(rng) for _ in range(mixes.sum())], np.float32)
        on_device = iter(upload(masks, self.view.device))
        for first, other, mix in zip(ordinary, second, mixes, strict=True):
            if mix:
                tensors = (*first.tensors, *other.tensors, next(on_device))
                yield BatchPlan(tensors, first.has_tail or other.has_tail)
            else:
                yield first

    def batch(self, order: BatchPlan) -> Batch:
        first = super().batch(order)
        if len(order.tensors) == 1:
            return first
        (images, labels), mask = self.view(order.tensors[1]), order.tensors[2]
        targets = Targets(first.targets.labels, labels, lam=1 - mask.mean())
        return Batch(first.images.lerp(images, mask), targets, order.has_tail)

    def _mask(self, rng: np.random.Generator) -> NDArray[np.bool_ | np.floating]:
        """Draw how much of each pixel comes from the second stream."""
        shape = self.view.shape
        lam = rng.beta(self.settings.beta, self.settings.beta)
        if self.settings.mode == "mixup":
            return np.full(shape, 1 - lam)
        return cut_box(shape, lam, rng.integers(shape).tolist())
