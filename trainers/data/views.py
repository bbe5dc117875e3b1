"""Images on the device, and the batches that training and evaluation see of them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from trainers.data.dataset import Images, Indices, Pixels
from trainers.pulse import pulse

EVALUATION_BATCH = 256


@dataclass(frozen=True)
class Standardiser:
    mean: Tensor
    deviation: Tensor

    @classmethod
    def fit(cls, pixels: Pixels, device: torch.device) -> Self:
        # Through histograms, which need no floating-point copy of the images.
        levels = np.arange(256)
        counts = np.zeros((3, 256))
        for chunk in np.array_split(pixels, 1 + pixels.size // 2**24):
            counts += [np.bincount(chunk[..., rgb].ravel(), minlength=256) for rgb in range(3)]
        shares = counts / counts.sum(axis=1, keepdims=True)
        mean = shares @ levels
        deviation = np.sqrt((shares * (levels - mean[:, None]) ** 2).sum(axis=1))
        # A channel that never varies is left unscaled.
        both = torch.tensor(np.stack([mean, deviation.clip(min=1)]), dtype=torch.float32)
        return cls(*both.to(device))

    def __call__(self, pixels: Tensor) -> Tensor:
        """uint8 [image, row, column, RGB] to network input, which is thereby channels-last."""
        return ((pixels - self.mean) / self.deviation).permute(0, 3, 1, 2)


class TrainingView:
    """Pad with black, crop at random and flip: one gather for a whole batch."""

    def __init__(self, images: Images, standardise: Standardiser, pad: int, flip: bool) -> None:
        self.device = standardise.mean.device
        self.standardise, self.pad, self.flip = standardise, pad, flip
        self.images = images
        self.augmented = len(images)  # images from this index on are shown as they are
        self.labels = torch.tensor(images.labels, device=self.device)
        pixels = images.pixels
        padded = np.pad(pixels, [(0, 0), (pad, pad), (pad, pad), (0, 0)])
        self.padded = torch.from_numpy(padded).to(self.device)
        self.rows = torch.arange(pixels.shape[1], device=self.device)
        self.columns = torch.arange(pixels.shape[2], device=self.device)

    def plan(self, indices: Indices, rng: np.random.Generator) -> Tensor:
        """An epoch's coin flips, uploaded at once: a row (image, top, left, flipped) per draw."""
        top, left = rng.integers(0, 2 * self.pad, size=(2, len(indices)), endpoint=True)
        flipped = (rng.random(len(indices)) < 0.5) & self.flip
        plan = np.stack([indices, top, left, flipped], axis=1)
        plan[indices >= self.augmented, 1:] = (self.pad, self.pad, False)
        return torch.tensor(plan, device=self.device)

    def extended(self, more: Images, augment: bool) -> "TrainingView":
        view = TrainingView(self.images + more, self.standardise, self.pad, self.flip)
        view.augmented = len(view.images) if augment else self.augmented
        return view

    def __call__(self, plan: Tensor) -> tuple[Tensor, Tensor]:
        image, top, left, flipped = plan[:, :, None].unbind(dim=1)
        rows = top + self.rows
        columns = left + torch.where(flipped.bool(), self.columns.flip(0), self.columns)
        crops = self.padded[image[:, :, None], rows[:, :, None], columns[:, None, :]]
        return self.standardise(crops), self.labels[image[:, 0]]


class EvaluationView:
    """The images as they are, in order."""

    def __init__(self, images: Images, standardise: Standardiser) -> None:
        self.standardise = standardise
        self.host_labels = images.labels
        self.pixels = torch.tensor(images.pixels, device=standardise.mean.device)

    def __iter__(self) -> Iterator[Tensor]:
        return map(self.standardise, pulse.over(self.pixels.split(EVALUATION_BATCH)))
