"""Fit heads and choose their offsets, with any validation.

A choice that is scored on the images that made it looks better than it is. So a choice among heads
and offsets is cross-fitted: made on one half of the validation images, and scored on the other.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from spaces.settings import Settings, Technique
from trainers.data.dataset import Indices
from trainers.heads.head import Head, TrainingFeatures, fitted_head
from trainers.runtime.heartbeat import heartbeat
from trainers.runtime.results import Fold, Metrics
from trainers.validation.calibration import Calibration, Scores, calibrate, fit_scale
from trainers.validation.offset import TradeOff, measured_smallness, smoothed
from trainers.validation.rounds import Mask, Round, dealing_order, halves, scored_images
from trainers.validation.session_data import SessionData

OFFSETS = 101  # a hundredth of the images apart


@torch.no_grad()
def validate_head(
    settings: Technique | None, rounds: Sequence[Round], features: Iterable[TrainingFeatures]
) -> tuple[Tensor, list[Head]]:
    """Return the scores of the scored images, in order, and the head that each round fitted.

    `features` are those of all images, once for each round: it may have a backbone of its own.
    """
    scores, heads = [], []
    for round_, images in heartbeat.over(zip(rounds, features, strict=False)):
        heads.append(fitted_head(settings, images.take(round_.fitted)))
        scored = images.take(round_.scored)
        scores.append(heads[-1](scored.features, scored.logits))
    _, places = scored_images(rounds)
    joined = torch.cat(scores)
    scores.clear()  # with many classes, each copy is hundreds of megabytes
    return joined[places], heads


class Correction(Settings):
    """What makes probabilities of a head's scores, where classes have any sizes."""

    bonus: float  # each class's score gains this much, divided by the root of its number of groups
    calibration: Calibration


def tune_bonus(
    settings: Technique | None,
    rounds: Sequence[Round],
    features: Iterable[TrainingFeatures],
    labels: Indices,
    groups: Indices,
) -> tuple[Scores, Correction]:
    """Choose small classes' bonus by log loss. Return the scored images' scores with it, too."""
    scores = validate_head(settings, rounds, features)[0].cpu().numpy()
    scored_labels = labels[scored_images(rounds)[0]]
    by_class = measured_smallness(labels, groups, scored_labels)
    # A class that is never held out is never right here, and would push the bonus down.
    is_scored = np.isin(range(len(by_class)), scored_labels)
    tried = np.where(is_scored, by_class, by_class[is_scored].mean())
    scale, bonus = fit_scale(scores, scored_labels, tried)
    scores += bonus * by_class
    return scores, Correction(bonus=bonus, calibration=calibrate(scores, scored_labels, scale))


@dataclass(frozen=True)
class Peak:
    offset: float
    value: float  # of the objective


@dataclass(frozen=True)
class OffsetSweep:
    """One head's best offsets for the new classes."""

    trade_off: TradeOff
    keeps_floor: bool  # whether some offset keeps the base accuracy that is asked for
    overall: Peak
    by_round: tuple[Peak, ...]


class Tuner:
    """Chooses among heads, and their offsets for the new classes, by a session's objective."""

    def __init__(
        self,
        data: SessionData,
        session: int,
        objective: str,
        floor: float,
        has_offset: bool,
        earlier: Sequence[int] = (),
    ) -> None:
        """`data` is the validation split. `floor` is the least base accuracy that is wanted.

        `earlier` is another tuner's `dealt`. A group that both have is then in the same half.
        """
        self.data, self.session, self.objective = data, session, objective
        self.floor, self.has_offset = floor, has_offset
        self.images = data.validation_images(session)
        self.dealt = dealing_order(self.images.labels, self.images.groups, earlier)
        self.rounds = halves(self.images.labels, self.images.groups, data.task_sizes[0], earlier)

    def sweep(self, scores: Tensor) -> OffsetSweep:
        """Find the best offsets for one head's scores of `self.images`."""
        trade_off = TradeOff(scores, self.data.task_sizes[0])
        offsets = trade_off.offsets(OFFSETS) if self.has_offset else np.zeros(1)
        by_offset = [trade_off.predictions(offset) for offset in offsets]
        is_new = self.images.labels >= self.data.task_sizes[0]
        subsets = [np.ones_like(is_new), *(round_.fitted for round_ in self.rounds)]
        curves = [
            [self.metrics(predictions, images) for predictions in by_offset] for images in subsets
        ]
        # Judged on all images, so that the base accuracy of both halves together keeps the floor.
        allowed = np.array([(point["base_acc"] or 0) >= self.floor for point in curves[0]])

        def peak(curve: list[Metrics], images: Mask) -> Peak:
            sides = [trade_off.gaps[images & side] for side in (~is_new, is_new)]
            smooth = smoothed([point[self.objective] or 0 for point in curve], offsets, sides)
            place = np.where(allowed | ~allowed.any(), smooth, -1).argmax()
            return Peak(float(offsets[place]), float(smooth[place]))

        overall, *by_round = map(peak, curves, subsets)
        return OffsetSweep(trade_off, bool(allowed.any()), overall, tuple(by_round))

    def cross_fitted(self, sweeps: Sequence[OffsetSweep]) -> Indices:
        """Predict each round's scored images with the head and offset that its others prefer."""
        predictions = []
        for number, round_ in enumerate(self.rounds):
            best = max(sweeps, key=lambda sweep: (sweep.keeps_floor, sweep.by_round[number].value))
            offset = best.by_round[number].offset
            predictions.append(best.trade_off.predictions(offset)[round_.scored])
        _, places = scored_images(self.rounds)
        return np.concatenate(predictions)[places]

    def fair_metrics(self, sweep: OffsetSweep) -> Metrics:
        """Score one head with its offset cross-fitted."""
        return self.metrics(self.cross_fitted([sweep]))

    def folds(self, sweep: OffsetSweep) -> list[Fold]:
        """Report each round on its own, so that a choice among jobs can be cross-fitted too."""
        return [
            Fold(peak.value, self.metrics(sweep.trade_off.predictions(peak.offset), round_.scored))
            for peak, round_ in zip(sweep.by_round, self.rounds, strict=True)
        ]

    def metrics(self, predictions: Indices, images: Mask | None = None) -> Metrics:
        rows = slice(None) if images is None else images
        return self.data.session_metrics(predictions[rows], self.images.labels[rows], self.session)
