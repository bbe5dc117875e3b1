"""Park et al., "The Majority Can Help the Minority", CVPR 2022.

A second stream draws images with chance ∝ n_c^(−power). With chance `mix_prob`, a batch gets one
box of it pasted in (CutMix), and λ is the share of the image that the box leaves.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
from numpy.typing import NDArray

from spaces.experiment import fit_epochs
from spaces.resampling import CmoSettings
from trainers.engine.batches import Batch, BatchPlan
from trainers.engine.hardware import upload
from trainers.samplers.balanced_batch import WeightedDraws
from trainers.samplers.mixing import mixed, mixing_mask
from trainers.samplers.resampler import Shuffle, TrainingSet

MEAN_BOX_AREA = 1 / 3  # after cutting at the border, for β = 1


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
        draw_mask = partial(mixing_mask, self.view.shape, self.settings.mode, self.settings.beta)
        masks = np.array([draw_mask(rng) for _ in range(mixes.sum())], np.float32)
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
        images, labels = self.view(order.tensors[1])
        return mixed(first, images, labels, mask=order.tensors[2])
