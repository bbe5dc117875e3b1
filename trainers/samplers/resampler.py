"""A resampler decides which images make an epoch's batches, and how they are mixed."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from spaces.experiment import Experiment
from trainers.data.dataset import Indices
from trainers.encoders.views import TrainingView
from trainers.engine.batches import Batch, BatchPlan, Targets, batch_slices


@dataclass(frozen=True)
class TrainingSet:
    view: TrainingView
    base_classes: int  # the classes after these are the tail
    batch_size: int
    experiment: Experiment
    seed: int
    generator: bytes | None = None  # the weights of the job's GeneratorJob, if it has one


class Shuffle:
    """Standard joint training: every image once an epoch. A technique overrides what it changes."""

    def __init__(self, data: TrainingSet) -> None:
        self.data, self.view = data, data.view
        self.real_counts = np.bincount(data.view.images.labels)

    def effective_counts(self) -> NDArray[np.floating | np.integer]:
        """Return the label mass that each class can expect in an epoch."""
        return np.bincount(self.view.images.labels)

    def order(self, rng: np.random.Generator) -> Indices:
        return rng.permutation(len(self.view.images))

    def batches(self, epoch: int, rng: np.random.Generator) -> Iterator[Batch]:
        return map(self.batch, self.orders(epoch, rng))

    def orders(self, epoch: int, rng: np.random.Generator) -> Iterator[BatchPlan]:
        return iter(self.planned(self.order(rng), rng))

    def planned(self, order: Indices, rng: np.random.Generator) -> list[BatchPlan]:
        is_tail = self.view.images.labels[order] >= self.data.base_classes
        rows, parts = self.view.plan(order, rng), batch_slices(len(order), self.data.batch_size)
        return [BatchPlan((rows[part],), bool(is_tail[part].any())) for part in parts]

    def batch(self, order: BatchPlan) -> Batch:
        images, labels = self.view(order.tensors[0])
        return Batch(images, Targets(labels), order.has_tail)
