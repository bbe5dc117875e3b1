"""Colour augmentation of a whole batch [image, row, column, RGB] in 0…255, each image its own."""

import numpy as np
from torch import Tensor

from trainers.engine.hardware import upload

LUMA = (0.299, 0.587, 0.114)


def jittered(pixels: Tensor, rng: np.random.Generator) -> Tensor:
    """Jitter 80% of the images (brightness, contrast, saturation ± 0.4, hue ± 0.1); grey 20%."""
    count = len(pixels)
    shifts, changes = rng.uniform(-0.4, 0.4, (3, count)), rng.random(count) < 0.8
    factors = 1 + shifts * changes
    angles = 2 * np.pi * rng.uniform(-0.1, 0.1, count) * changes
    numbers = np.stack([*factors, np.cos(angles), np.sin(angles), rng.random(count) < 0.2])
    brightness, contrast, saturation, cos, sin, greyness = upload(
        numbers[:, :, None, None, None], pixels.device
    )
    luma = upload(np.array(LUMA), pixels.device)[:, None]
    pixels = (pixels * brightness).clamp(max=255)
    pixels = (pixels @ luma).mean(dim=(1, 2), keepdim=True).lerp(pixels, contrast).clamp(0, 255)
    pixels = (pixels @ luma).lerp(pixels, saturation).clamp(0, 255)
    # The hue turns about the grey axis.
    across = (pixels.roll(1, dims=3) - pixels.roll(-1, dims=3)) / 3**0.5
    pixels = (pixels.mean(dim=3, keepdim=True).lerp(pixels, cos) + sin * across).clamp(0, 255)
    return pixels.lerp(pixels @ luma, greyness)
