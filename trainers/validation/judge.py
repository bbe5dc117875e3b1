"""Choose on one half of the validation images and score on the other, both ways round.

A choice that is scored on the images that made it looks better than it is.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from trainers.data.dataset import Indices
from trainers.runtime.results import Fold, Metrics
from trainers.validation.offset import TradeOff
from trainers.validation.session_data import SessionData

OFFSETS = 101  # a hundredth of the images apart
SMOOTHED_OVER = 5  # offsets, since a bare peak is partly luck
Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Peak:
    offset: float
    value: float  # of the objective


@dataclass(frozen=True)
class Fit:
    """One head's best offsets."""

    trade_off: TradeOff
    keeps_floor: bool  # whether some offset keeps the base accuracy that is asked for
    overall: Peak
    by_half: tuple[Peak, ...]


class Judge:
    def __init__(
        self, data: SessionData, session: int, objective: str, floor: float, has_offset: bool
    ) -> None:
        """`data` is the validation split. `floor` is the least base accuracy that is wanted."""
        self.data, self.session, self.objective = data, session, objective
        self.floor, self.has_offset = floor, has_offset
        self.images = data.seen(data.held_out, session)
        labels = self.images.labels
        is_odd = np.argsort(np.argsort(labels, kind="stable")) % 2 == 1
        is_alone = np.bincount(labels)[labels] == 1  # no score exists without every class
        self.halves = (~is_odd | is_alone, is_odd | is_alone)
        self.everything = np.ones(len(labels), bool)

    def fit(self, scores: Tensor) -> Fit:
        trade_off = TradeOff(scores, self.data.task_sizes[0])
        offsets = trade_off.offsets(OFFSETS) if self.has_offset else np.zeros(1)
        predictions = [*map(trade_off.predictions, offsets)]
        curves = [
            [self.metrics(own, images) for own in predictions]
            for images in (self.everything, *self.halves)
        ]
        # Judged on all images, so that the base accuracy of both halves together keeps the floor.
        allowed = np.array([(point["base_acc"] or 0) >= self.floor for point in curves[0]])

        def peak(curve: list[Metrics]) -> Peak:
            values = np.pad([p[self.objective] or 0 for p in curve], SMOOTHED_OVER // 2, "edge")
            smooth = np.convolve(values, np.full(SMOOTHED_OVER, 1 / SMOOTHED_OVER), "valid")
            place = np.where(allowed | ~allowed.any(), smooth, -1).argmax()
            return Peak(float(offsets[place]), float(smooth[place]))

        overall, *by_half = map(peak, curves)
        return Fit(trade_off, bool(allowed.any()), overall, tuple(by_half))

    def cross_fitted(self, fits: Sequence[Fit]) -> Indices:
        """Predict each half with the head and the offset that are best on the other."""

        def chosen_on(half: int) -> Indices:
            fit = max(fits, key=lambda own: (own.keeps_floor, own.by_half[half].value))
            return fit.trade_off.predictions(fit.by_half[half].offset)

        return np.where(self.halves[1], chosen_on(0), chosen_on(1))

    def folds(self, fit: Fit) -> list[Fold]:
        return [
            Fold(peak.value, self.metrics(fit.trade_off.predictions(peak.offset), other))
            for peak, other in zip(fit.by_half, reversed(self.halves), strict=True)
        ]

    def metrics(self, predictions: Indices, images: Mask | None = None) -> Metrics:
        images = self.everything if images is None else images
        scores = self.data.score(predictions[images], self.images.labels[images], self.session)
        return self.data.metrics([scores])
