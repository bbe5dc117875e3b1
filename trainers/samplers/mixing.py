"""Mix two batches by a mask: mixup (Zhang et al., ICLR 2018) or CutMix (Yun et al., ICCV 2019)."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from trainers.engine.batches import Batch, Targets
from trainers.engine.hardware import upload


def cut_box(shape: Sequence[int], lam: float, centre: Sequence[int]) -> NDArray[np.bool_]:
    box = np.zeros(shape, bool)
    halves = (int(side * math.sqrt(1 - lam)) // 2 for side in shape)
    rows, columns = (
        slice(max(0, c - half), c + half) for c, half in zip(centre, halves, strict=True)
    )
    box[rows, columns] = True
    return box


def mixing_mask(
    shape: Sequence[int], mode: Literal["cutmix", "mixup"], beta: float, rng: np.random.Generator
) -> NDArray[np.float32]:
    """Draw how much of each pixel comes from the second image."""
    lam = rng.beta(beta, beta)
    if mode == "mixup":
        return np.full(shape, 1 - lam, np.float32)
    return cut_box(shape, lam, rng.integers(shape).tolist()).astype(np.float32)


def either_mask(shape: Sequence[int], rng: np.random.Generator) -> NDArray[np.float32]:
    """Draw mixup or CutMix, as DeiT does (Touvron et al., ICML 2021)."""
    if rng.random() < 0.5:
        return mixing_mask(shape, "mixup", 0.8, rng)
    return mixing_mask(shape, "cutmix", 1.0, rng)


def mixed(batch: Batch, images: Tensor, labels: Tensor, mask: Tensor) -> Batch:
    targets = Targets(batch.targets.labels, labels, lam=1 - mask.mean())
    return replace(batch, images=batch.images.lerp(images, mask), targets=targets)


def mixed_with_itself(batch: Batch, chance: float, rng: np.random.Generator) -> Batch:
    """Mix a batch with its reverse, by chance. One that a resampler has mixed stays as it is."""
    if rng.random() >= chance or batch.targets.mixed_in is not None:
        return batch
    mask = upload(either_mask(batch.images.shape[2:], rng), batch.images.device)
    return mixed(batch, batch.images.flip(0), batch.targets.labels.flip(0), mask)
