"""Lee, Hwang and Shin, "Self-supervised Label Augmentation via Input Transformations", ICML 2020.

An image that is upside down counts as another class: label 2c is class c upright, and 2c + 1 is
that class turned. With more classes to tell apart, the features must hold more.
"""

from dataclasses import replace

import torch
from torch import Tensor

from trainers.engine.batches import Batch


def counts_with_turns(counts: Tensor) -> Tensor:
    """Give a turned class its class's count, so that reweighting treats the two alike."""
    return counts.repeat_interleave(2)


def with_turns(batch: Batch, share: float) -> Batch:
    """Turn the first images of a batch, whose order is random."""
    images, targets = batch.images, batch.targets
    is_turned = torch.arange(len(images), device=images.device) < share * len(images)
    images = torch.where(is_turned[:, None, None, None], images.flip(2, 3), images)
    mixed_in = None if targets.mixed_in is None else 2 * targets.mixed_in + is_turned
    targets = replace(targets, labels=2 * targets.labels + is_turned, mixed_in=mixed_in)
    return replace(batch, images=images, targets=targets)
