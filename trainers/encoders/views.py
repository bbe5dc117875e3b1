"""The batches that training and evaluation see of some images."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from spaces.experiment import Channels, Experiment
from trainers.data.dataset import Images, Indices
from trainers.encoders.crops import centre_boxes, random_boxes, resample, surrounding_boxes
from trainers.encoders.features import FrozenFeatures
from trainers.encoders.source import FeatureSource, PixelSource
from trainers.engine.hardware import upload
from trainers.runtime.heartbeat import heartbeat

EVALUATION_BATCH = 256  # images, at most
EVALUATION_PIXELS = 64 * 224**2  # that a backbone gets at once, at most
CROP_AREA = (0.08, 1.0)
PHOTOS_FOR_STATISTICS = 2000
PHOTO_VIEW = {"crop_side", "centre_crop", "crop_share", "squash"}  # fields of an experiment


@dataclass(frozen=True)
class Preprocessing:
    """From stored pixels to a network's input. Every method of an experiment has the same."""

    mean: Tensor
    deviation: Tensor
    pad: int = 0
    flip: bool = False
    crop_side: int | None = None  # set for photos, which are resized to squares
    centre_crop: bool = False
    squash: bool = False
    crop_share: float | None = None
    features: FrozenFeatures | None = None  # a frozen backbone's, which the views then give
    patches: bool = False  # they give all its `pooled_patches`, and not only the plain features
    evaluation_batch: int = EVALUATION_BATCH

    @classmethod
    def of(cls, experiment: Experiment, base_images: Images, device: torch.device) -> Self:
        if experiment.crop_side:
            step = 1 + len(base_images) // PHOTOS_FOR_STATISTICS
            base_images = base_images.take(np.arange(0, len(base_images), step))
        if experiment.channels:
            channels = (255 * np.array(experiment.channels)).tolist()
        else:
            channels = measure_channels(base_images)
        plain = cls.given(experiment, channels, device)
        return plain.batched_for(experiment, plain.input_shape(base_images))

    @classmethod
    def given(cls, experiment: Experiment, channels: Channels, device: torch.device) -> Self:
        mean, deviation = torch.tensor(channels, dtype=torch.float32).to(device)
        return cls(mean, deviation, **experiment.model_dump(include={"pad", "flip", *PHOTO_VIEW}))

    def batched_for(self, experiment: Experiment, shape: tuple[int, int], copies: int = 1) -> Self:
        """Size evaluation's batches for a network that takes several copies of an image at once."""
        side = experiment.image_size if experiment.architecture else None  # it enlarges tiles
        pixels = copies * max(math.prod(shape), (side or 0) ** 2)
        return replace(self, evaluation_batch=evaluation_batch(pixels))

    @property
    def device(self) -> torch.device:
        return self.mean.device

    @property
    def channels(self) -> Channels:
        return tuple(self.mean.tolist()), tuple(self.deviation.tolist())

    def source(self, images: Images) -> PixelSource:
        if not self.features:
            return PixelSource(images, self.device)
        return FeatureSource(self.features.read(images, self.patches), self.device)

    def input_shape(self, images: Images) -> tuple[int, int]:
        return (self.crop_side, self.crop_side) if self.crop_side else images.shape

    def scored_boxes(self, aspects: Tensor, shape: tuple[int, int]) -> Tensor:
        """Return the part of each stored photo that is scored. Give the aspects in float64."""
        assert self.crop_side
        squash, share = (self.squash, self.crop_share) if self.centre_crop else (True, 1)
        return centre_boxes(aspects, shape, self.crop_side, squash, share)

    def cropped(self, pixels: Tensor, boxes: Tensor) -> Tensor:
        """Bring these boxes of stored photos to the network's size."""
        assert self.crop_side
        # Storing was one bilinear pass. A second would be blurrier than a model's makers'.
        cubic, size = self.crop_share is not None, (self.crop_side, self.crop_side)
        pixels = resample(pixels, boxes, size, None, cut_first=False, cubic=cubic)
        return pixels.clamp(0, 255) if cubic else pixels

    def standardise(self, pixels: Tensor) -> Tensor:
        """Turn [image, row, column, RGB] in 0…255 into network input, laid out channels last."""
        return ((pixels - self.mean) / self.deviation).permute(0, 3, 1, 2)


def evaluation_batch(pixels_each: int) -> int:
    return min(EVALUATION_BATCH, max(1, EVALUATION_PIXELS // pixels_each))


def measure_channels(images: Images) -> Channels:
    # Through histograms, which need no floating-point copy of the images.
    levels, counts = np.arange(256), np.zeros((3, 256))
    for chunk in images.chunks():
        counts += [np.bincount(chunk[..., rgb].ravel(), minlength=256) for rgb in range(3)]
    shares = counts / counts.sum(axis=1, keepdims=True)
    mean = shares @ levels
    deviation = np.sqrt((shares * (levels - mean[:, None]) ** 2).sum(axis=1))
    return tuple(mean), tuple(deviation.clip(min=1))  # a channel that never varies stays unscaled


class TrainingView:
    """Tiles are shifted on black. Photos are shrunk on black, or else cropped. Both may flip."""

    def __init__(self, images: Images, preprocessing: Preprocessing) -> None:
        self.images, self.preprocessing, self.device = images, preprocessing, preprocessing.device
        self.shape = preprocessing.input_shape(images)
        self.augmented = len(images)  # images from this index on are shown as they are
        self.source = preprocessing.source(images)
        self.labels = torch.tensor(images.labels, device=self.device)
        self.rows, self.columns = (torch.arange(side, device=self.device) for side in images.shape)

    def plan(self, indices: Indices, rng: np.random.Generator) -> Tensor:
        """Draw and upload a row for each image: (index, flipped, top, left[, height, width])."""
        pad, shape = self.preprocessing.pad, self.images.shape
        whole: tuple[int, ...] = (0, 0, *shape)
        if not self.preprocessing.crop_side:
            boxes = rng.integers(0, 2 * pad, size=(2, len(indices)), endpoint=True).T.astype(float)
            whole = (pad, pad)
        elif self.preprocessing.centre_crop:
            boxes = random_boxes(self.images.aspects[indices], shape, CROP_AREA, rng)
        else:
            boxes = surrounding_boxes(len(indices), shape, rng)
        flipped = (rng.random(len(indices)) < 0.5) & self.preprocessing.flip
        plan = np.column_stack([indices, flipped, boxes]).astype(np.int64)
        plan[indices >= self.augmented, 1:] = (False, *whole)
        return upload(plan, self.source.index_device)

    def extended(self, more: Images, augment: bool) -> "TrainingView":
        view = TrainingView(self.images + more, self.preprocessing)
        view.augmented = len(view.images) if augment else self.augmented
        return view

    def __call__(self, plan: Tensor) -> tuple[Tensor, Tensor]:
        pixels, plan = self.source[plan[:, 0]], plan.to(self.device, non_blocking=True)
        if self.preprocessing.features:
            return pixels, self.labels[plan[:, 0]]
        flipped = plan[:, 1].bool()
        if self.preprocessing.crop_side:
            crops = resample(pixels, plan[:, 2:].float(), self.shape, flipped, cut_first=True)
        else:
            padded = F.pad(pixels, (0, 0, *[self.preprocessing.pad] * 4))
            rows = plan[:, 2:3] + self.rows
            columns = plan[:, 3:] + torch.where(
                flipped[:, None], self.columns.flip(0), self.columns
            )
            each = torch.arange(len(plan), device=self.device)
            crops = padded[each[:, None, None], rows[:, :, None], columns[:, None, :]]
        return self.preprocessing.standardise(crops), self.labels[plan[:, 0]]


class EvaluationView:
    """The images in order: tiles as they are, and photos whole or by their centre."""

    def __init__(self, images: Images, preprocessing: Preprocessing) -> None:
        self.images, self.preprocessing = images, preprocessing
        self.host_labels = images.labels
        self.source = preprocessing.source(images)
        are_features = preprocessing.features is not None
        self.batch_size = EVALUATION_BATCH if are_features else preprocessing.evaluation_batch
        if preprocessing.crop_side:
            aspects = torch.tensor(images.aspects, dtype=torch.float64)
            self.boxes = preprocessing.scored_boxes(aspects, images.shape).to(preprocessing.device)

    def __iter__(self) -> Iterator[Tensor]:
        return self.batches(self.batch_size)

    def batches(self, size: int) -> Iterator[Tensor]:
        indices = torch.arange(len(self.images), device=self.source.index_device)
        return heartbeat.over(self.source.ahead(map(self._batch, indices.split(size))))

    def _batch(self, indices: Tensor) -> Tensor:
        pixels = self.source[indices]
        if self.preprocessing.features:
            return pixels
        if self.preprocessing.crop_side:
            pixels = self.preprocessing.cropped(pixels, self.boxes[indices])
        return self.preprocessing.standardise(pixels)
