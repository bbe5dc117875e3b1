"""What a resampler hands to a step: first a batch's plan, and then the batch."""

from dataclasses import dataclass
from itertools import pairwise

from torch import Tensor


def batch_slices(images: int, batch_size: int) -> list[slice]:
    """Cut an epoch into batches. If the last is under half full, it evens out with the one before.

    A step on a few leftover images is as long as any other, and its noise can cost points.
    """
    starts = list(range(0, images, batch_size))
    if len(starts) > 1 and images - starts[-1] < batch_size / 2:
        starts[-1] = (starts[-2] + images + 1) // 2
    bounds = pairwise([*starts, images])
    return [slice(start, end) for start, end in bounds if end - start > 1]  # BatchNorm needs two


@dataclass(frozen=True)
class Targets:
    """Labels a. A mixed batch has labels b too, and λ is the share of each image that shows a."""

    labels: Tensor
    mixed_in: Tensor | None = None
    lam: Tensor | float = 1.0

    def at_least(self, label: int) -> Tensor:
        """Return which samples have this label or a higher one, whatever their λ."""
        reaches = self.labels >= label
        return reaches if self.mixed_in is None else reaches | (self.mixed_in >= label)


@dataclass(frozen=True)
class Batch:
    images: Tensor
    targets: Targets
    has_tail: bool  # known on the host, so that a step can branch without waiting for the device


@dataclass(frozen=True)
class BatchPlan:
    """All that the host has decided about a batch. The device makes the batch from it alone."""

    tensors: tuple[Tensor, ...]  # its rows of the view's plan, then whatever a technique adds
    has_tail: bool
