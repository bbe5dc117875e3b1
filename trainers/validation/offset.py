"""Calibrated stacking: Chao et al., ECCV 2016. One number is added to every new class's score.

An image changes sides where the offset passes its best base score minus its best new score, so
one model gives the whole trade-off between base and new classes.
"""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from trainers.data.dataset import Indices
from trainers.engine.loop import top_classes
from trainers.validation.name_prior import WithNames


class Shifted(nn.Module):
    """A model with an offset on the scores of its new classes."""

    offset: Tensor

    def __init__(self, model: nn.Module, base_classes: int, offset: float = 0.0) -> None:
        super().__init__()
        self.model, self.base_classes = model, base_classes
        self.register_buffer("offset", torch.tensor(offset, device=next(model.parameters()).device))

    def forward(self, images: Tensor) -> Tensor:
        return self.shift(self.model(images))

    def shift(self, scores: Tensor) -> Tensor:
        on_new = self.offset.expand(scores.shape[1] - self.base_classes)
        return scores + F.pad(on_new, (self.base_classes, 0))


def unshifted(model: nn.Module) -> nn.Module:
    """Return the model without its offset and its prior."""
    return unshifted(model.model) if isinstance(model, Shifted | WithNames) else model


def smallness(labels: Indices, groups: Indices) -> NDArray[np.float64]:
    """Return each class's share of a bonus: the mean of few scenes lies far from the next one."""
    return 1 / np.sqrt(np.bincount(np.unique([labels, groups], axis=1)[0]))


def measured_smallness(
    labels: Indices, groups: Indices, held_out_labels: Indices
) -> NDArray[np.float64]:
    """Stay within the sizes that the bonus was tuned on. Between like sizes it can be anything."""
    shares = smallness(labels, groups)
    measured = shares[held_out_labels] if len(held_out_labels) else shares
    return np.asarray(shares.clip(measured.min(), measured.max()))


class TradeOff:
    """What a model would predict for some images at any offset."""

    def __init__(self, scores: Tensor, base_classes: int) -> None:
        base, new = scores[:, :base_classes], scores[:, base_classes:]
        self.base, self.new = top_classes(base), base_classes + top_classes(new)
        self.gaps = (base.amax(dim=1) - new.amax(dim=1)).double().cpu().numpy()

    def predictions(self, offset: float) -> Indices:
        return np.where(self.gaps < offset, self.new, self.base)

    def offsets(self, count: int) -> NDArray[np.float64]:
        """Return offsets that send evenly more images to the new classes, from none to all."""
        gaps = np.sort(self.gaps)
        # Between the gaps, so that rounding moves no image to the other side.
        between = np.concatenate([gaps[:1] - 0.01, (gaps[:-1] + gaps[1:]) / 2, gaps[-1:] + 0.01])
        return between.take(np.linspace(0, len(gaps), count).round().astype(np.int64))


def smoothed(
    values: Sequence[float], offsets: NDArray[np.float64], sides: Sequence[NDArray[np.float64]]
) -> NDArray[np.float64]:
    """Blur the values that some offsets reach, since a bare peak is partly luck.

    `sides` are the gaps of the base and of the new images. The width is Silverman's, in units of
    the scores: one that counted images would reach further on the side that has fewer.
    """
    deviation, count = min(gaps.std() for gaps in sides), min(map(len, sides))
    width = max(0.9 * deviation * count**-0.2, 1e-9)
    borders = np.concatenate([[-np.inf], (offsets[:-1] + offsets[1:]) / 2, [np.inf]])
    below = torch.special.ndtr(torch.from_numpy((borders - offsets[:, None]) / width)).numpy()
    blurred: NDArray[np.float64] = np.diff(below) @ values
    return blurred
