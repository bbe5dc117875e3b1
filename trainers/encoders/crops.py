"""Resized crops of a whole batch, each image with its own box, as two matrix products."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Floats = NDArray[np.float64]
RATIOS, TRIES = (3 / 4, 4 / 3), 10
LEAST_FILLED = 0.75  # of a side of the view, by a whole photo


def random_boxes(
    aspects: Floats, shape: Sequence[int], area: tuple[float, float], rng: np.random.Generator
) -> Floats:
    """Draw (top, left, height, width) as torchvision would on each original, in stored pixels."""
    count = len(aspects)
    areas = rng.uniform(*area, (count, TRIES))
    ratios = np.exp(rng.uniform(np.log(RATIOS[0]), np.log(RATIOS[1]), (count, TRIES)))
    relative = ratios / aspects[:, None]
    shares = np.sqrt(np.stack([areas / relative, areas * relative], axis=-1))
    fitting = np.asarray((shares <= 1).all(axis=-1))
    nearest = aspects.clip(*RATIOS) / aspects
    largest = np.stack([1 / nearest, nearest], axis=-1).clip(max=1)
    found = fitting.any(axis=1, keepdims=True)
    share = np.where(found, shares[np.arange(count), fitting.argmax(axis=1)], largest)
    size = np.maximum(1, np.round(share * shape))
    room = np.asarray(shape) - size
    start = np.where(found, np.floor(rng.random((count, 2)) * (room + 1)), room // 2)
    return np.concatenate([start, size], axis=1)


def surrounding_boxes(count: int, shape: Sequence[int], rng: np.random.Generator) -> Floats:
    """Draw boxes that hold the whole image, which shrink, stretch and move it but cut nothing."""
    size = np.round(np.asarray(shape) / rng.uniform(LEAST_FILLED, 1, (count, 2)))
    start = -np.floor(rng.random((count, 2)) * (size - shape + 1))
    return np.concatenate([start, size], axis=1)


def resized_side(side: int, squash: bool, share: float | None) -> int:
    """Return a centre crop's full side: by its `share`, or as 256 to 224 (squashed, 92 to 84)."""
    if share:
        return int(side / share + 1e-6)  # timm and transformers both round down
    return round(side * 92 / 84 if squash else side * 256 / 224)


def centre_boxes(
    aspects: Tensor, shape: Sequence[int], side: int, squash: bool, share: float | None = None
) -> Tensor:
    """Resize the short side, or with `squash` both sides, and crop the centre."""
    longer = torch.stack([1 / aspects, aspects], dim=1).clamp(1, 1 if squash else None)
    resized = (resized_side(side, squash, share) * longer + 1e-6).floor()
    scale = aspects.new_tensor(shape) / resized
    return torch.cat([((resized - side) / 2).round() * scale, side * scale], dim=1).float()


def resample(
    pixels: Tensor,
    boxes: Tensor,
    size: Sequence[int],
    flipped: Tensor | None,
    cut_first: bool,
    cubic: bool = False,
) -> Tensor:
    """Crop and resize [image, row, column, RGB] to floats: bilinear or `cubic`, antialiased.

    With `cut_first`, no pixel outside a box counts, as when cropping comes before resizing.
    Beyond the image, a box is black.
    """
    count, height, width, _ = pixels.shape
    top, left, box_height, box_width = boxes[:, :, None, None].unbind(dim=1)
    rows = _weights(top, box_height, height, size[0], cut_first, cubic)
    columns = _weights(left, box_width, width, size[1], cut_first, cubic)
    if flipped is not None:
        columns = torch.where(flipped[:, None, None], columns.flip(1), columns)
    shorter = (rows @ pixels.flatten(2).float()).view(count, size[0], width, 3)
    return torch.einsum("bxw,bywc->byxc", columns, shorter).contiguous()


def _weights(
    start: Tensor, length: Tensor, given: int, wanted: int, cut_first: bool, cubic: bool
) -> Tensor:
    """Return [image, wanted, given]: a kernel around each new pixel, scaled by its step."""
    step = length / wanted
    centres = start + step * (torch.arange(wanted, device=start.device)[:, None] + 0.5)
    positions = torch.arange(given, device=start.device) + 0.5
    distance = (positions - centres).abs() / step.clamp(min=1)
    weights = _catmull_rom(distance) if cubic else (1 - distance).clamp(min=0)
    if cut_first:
        weights = weights * ((positions > start) & (positions < start + length))
    return weights / weights.sum(dim=2, keepdim=True).clamp(min=1e-6)


def _catmull_rom(x: Tensor) -> Tensor:
    return torch.where(x < 1, (1.5 * x - 2.5) * x**2 + 1, (1 - x) * (2 - x).clamp(min=0) ** 2 / 2)
