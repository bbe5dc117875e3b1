"""A threshold that keeps a recall on new scenes: Tong, Feng and Li, Science Advances 2018.

An image is flagged if the log odds of the positive classes reach the threshold. That is the highest
one at which the lower confidence bound of the held-out recall is still the recall that is wanted.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from trainers.data.dataset import Indices
from trainers.runtime.results import DecisionRule
from trainers.validation.calibration import Scores
from trainers.validation.rounds import Mask

# A test on as many new scenes has noise of its own, so the margin of 95% must be √2 times as wide.
# That is the margin of 99%.
RISK = 0.01
Floats = NDArray[np.float64]


def log_odds(logits: Scores, positive: Sequence[int]) -> Floats:
    is_positive = np.isin(range(logits.shape[1]), positive)
    ours, others = (np.logaddexp.reduce(logits[:, s], axis=1) for s in (is_positive, ~is_positive))
    return np.asarray(ours - others, np.float64)


def scenes_needed(recall: float) -> int:
    """Count the scenes that assure this percentage, if none of them is missed."""
    return math.ceil(math.log(RISK) / math.log(recall / 100))


@dataclass(frozen=True)
class HeldOutOdds:
    """Each image's log odds, by one or several cross-validations. The worst of those counts."""

    odds: Floats  # [cross-validation, image]; NaN where an image could not be held out
    is_positive: Mask
    groups: Indices

    @property
    def is_negative(self) -> Mask:
        return np.asarray(~self.is_positive & ~np.isnan(self.odds[0]))

    @property
    def thresholds(self) -> Floats:
        """Those at which the recall changes, rising."""
        odds = self.odds[:, self.is_positive]
        return np.unique(odds[~np.isnan(odds)])

    def recall(self, thresholds: ArrayLike) -> Floats:
        """An image that could not be held out counts as missed."""
        return np.asarray(self._flagged(self.is_positive, thresholds).min(axis=0))

    def false_alarms(self, thresholds: ArrayLike) -> Floats:
        return np.asarray(self._flagged(self.is_negative, thresholds).max(axis=0))

    def assured_recall(self, thresholds: ArrayLike) -> Floats:
        return _lower_bound(self.recall(thresholds), self._scenes(self.is_positive), RISK)

    def rule(self, positive: Sequence[str], recall: float) -> DecisionRule:
        """Choose the threshold for this percentage, and measure what it gives."""
        if not (len(self.thresholds) and self.is_negative.any()):
            return DecisionRule(positive=tuple(positive), recall=recall, threshold=0.0)
        threshold = self._threshold(recall / 100)
        alarms, negatives = self.false_alarms(threshold), self._scenes(self.is_negative)
        low, spared = (_lower_bound(share, negatives, 0.025) for share in (alarms, 1 - alarms))
        return DecisionRule(
            positive=tuple(positive),
            recall=recall,
            threshold=threshold,
            scenes=self._scenes(self.is_positive),
            assured_recall=100 * float(self.assured_recall(threshold)),
            false_alarms=100 * float(alarms),
            false_alarms_interval=(100 * float(low), 100 * float(1 - spared)),
        )

    def _threshold(self, recall: float) -> float:
        thresholds = self.thresholds
        safe = thresholds[self.assured_recall(thresholds) >= recall]
        highest = safe[-1] if len(safe) else thresholds[0]
        # Down to the next negative image, a wider margin costs no false alarm.
        negatives = self.odds[:, self.is_negative]
        below = negatives[negatives < highest]
        threshold = float((highest + below.max()) / 2 if len(below) else highest)
        # Too few images are no reason to flag less than even odds would.
        return threshold if len(safe) else min(threshold, 0.0)

    def _flagged(self, images: Mask, thresholds: ArrayLike) -> Floats:
        rising = np.sort(np.nan_to_num(self.odds[:, images], nan=-np.inf))
        return 1 - np.array([np.searchsorted(odds, thresholds) / len(odds) for odds in rising])

    def _scenes(self, images: Mask) -> float:
        """Return how many independent images these are worth (Kish, 1965)."""
        sizes = np.unique(self.groups[images], return_counts=True)[1]
        return float(sizes.sum() ** 2 / (sizes**2).sum())


def _lower_bound(share: Floats, count: float, risk: float) -> Floats:
    """Clopper and Pearson's, for counts that need not be whole."""
    from scipy.special import betaincinv  # slow to import

    return np.where(share > 0, betaincinv(share * count, (1 - share) * count + 1, risk), 0.0)
