"""A resampler decides which images make an epoch's batches, and how they are mixed."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from torch import Tensor

from trainers.data.views import TrainingView
from trainers.imbalance.objective import Targets


@dataclass(frozen=True)
class Batch:
    images: Tensor
    targets: Targets


class Resampler(Protocol):
    def batches(self, epoch: int, rng: np.random.Generator) -> Iterator[Batch]: ...


class Shuffle:
    """Standard joint training: every image once an epoch."""

    def __init__(self, view: TrainingView, batch_size: int) -> None:
        self.view, self.batch_size = view, batch_size

    def batches(self, epoch: int, rng: np.random.Generator) -> Iterator[Batch]:
        order = rng.permutation(len(self.view.host_labels))
        for plan in self.view.plan(order, rng).split(self.batch_size):
            if len(plan) > 1:  # BatchNorm cannot train on one image
                images, labels = self.view(plan)
                yield Batch(images, Targets(labels))
