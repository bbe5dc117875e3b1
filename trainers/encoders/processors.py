"""What a library's image processor does, measured on a few pictures so that it can be stored."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from spaces.experiment import Channels

WIDTH, HEIGHT = 768, 512  # of the pictures
GROUND, FIGURE = 64, 192  # greys, so that no filter's overshoot is clipped
DIGITS = 6  # that float32 measures


@dataclass(frozen=True)
class View:
    """How a model's makers prepare an image for it."""

    side: int
    channels: Channels
    bgr: bool  # whether the network takes blue first
    crop_share: float  # of a photo's shorter side
    squash: bool
    filter: Literal["bilinear", "bicubic"]

    @classmethod
    def of_processor(cls, processor: Any) -> Self:
        """Its settings would not tell: each class of processor reads them in its own way."""

        def process(picture: Image.Image) -> Tensor:
            pixels: Tensor = processor(picture, return_tensors="pt")["pixel_values"]
            return pixels[0].double()

        black, white, red = (_centre(process, colour) for colour in ("black", "white", "red"))
        bgr = bool((red - black).abs().argmax() == 2)
        black, white = (black.flip(0), white.flip(0)) if bgr else (black, white)
        deviation = 1 / (white - black)
        side, height, width = _sizes(process)
        return cls(
            side=side,
            channels=(
                _rounded(-black * deviation, getattr(processor, "image_mean", None)),
                _rounded(deviation, getattr(processor, "image_std", None)),
            ),
            bgr=bgr,
            crop_share=min(1.0, side / height),
            squash=width / height < (1 + WIDTH / HEIGHT) / 2,
            filter="bilinear" if processor.resample == Image.Resampling.BILINEAR else "bicubic",
        )


def _centre(process: Callable[[Image.Image], Tensor], colour: str) -> Tensor:
    pixels = process(Image.new("RGB", (WIDTH, HEIGHT), colour))
    return pixels[:, pixels.shape[1] // 2, pixels.shape[2] // 2]


def _sizes(process: Callable[[Image.Image], Tensor]) -> tuple[int, int, int]:
    """Return the result's height, and the height and width of the picture before it was cropped.

    A square in the middle survives any centre crop, and shows how much each side was scaled.
    """
    square = HEIGHT // 2
    ground = Image.new("RGB", (WIDTH, HEIGHT), (GROUND,) * 3)
    picture = ground.copy()
    picture.paste(
        Image.new("RGB", (square, square), (FIGURE,) * 3),
        ((WIDTH - square) // 2, (HEIGHT - square) // 2),
    )
    figure = (process(picture) - process(ground))[0]
    row, column = figure.shape[0] // 2, figure.shape[1] // 2
    covered = figure / figure[row, column]
    height, width = float(covered[:, column].sum()), float(covered[row].sum())
    return len(figure), round(HEIGHT * height / square), round(WIDTH * width / square)


def _rounded(measured: Tensor, stated: Any) -> tuple[float, ...]:
    """Prefer the processor's own digits, so that every machine stores the same numbers."""
    if stated is not None and np.allclose(measured, stated, rtol=0, atol=10**-DIGITS):
        return tuple(np.broadcast_to(np.asarray(stated, float), 3).tolist())
    return tuple((torch.round(measured, decimals=DIGITS) + 0.0).tolist())  # 0.0, and not -0.0
