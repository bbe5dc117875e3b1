"""Temperature scaling (Guo et al., ICML 2017), and the top scores that known classes reach.

Both are measured on held-out images, with every class counting the same.
"""

import numpy as np
from numpy.typing import NDArray

from spaces.settings import Settings
from trainers.data.dataset import Indices

Scores = NDArray[np.floating]  # [image, class]
SHARES = np.linspace(0, 1, 201)
BLOCK = 2**15  # scores at a time, so that their copies stay in the processor's cache


class Calibration(Settings):
    scale: float  # of the network's scores, to make their softmax a probability
    top_scores: tuple[float, ...]  # quantiles of an image's best score, at SHARES

    def threshold(self, rate: float) -> float:
        """Return the top score that this share of known images stays below."""
        return float(np.interp(rate, SHARES, self.top_scores))


def calibrate(scores: Scores, labels: Indices, scale: float | None = None) -> Calibration:
    """Fit the scale too, unless it is given."""
    top = np.quantile(scores.max(axis=1), SHARES, weights=_balanced(labels), method="inverted_cdf")
    return Calibration(scale=scale or fit_scale(scores, labels)[0], top_scores=tuple(top.tolist()))


def fit_scale(
    scores: Scores, labels: Indices, by_class: Scores | None = None
) -> tuple[float, float]:
    """Return the a and b at which a·(scores + b·by_class) has the least log loss."""
    from scipy.optimize import minimize  # slow to import

    spreads = [scores[rows].std(axis=1) for rows in _blocks(scores)]
    spread = float(np.concatenate(spreads).mean()) or 1.0
    extra = np.zeros(scores.shape[1]) if by_class is None else by_class
    prior = 1 / (10 * len(labels))  # a weak one keeps b near 0 where class sizes hardly differ

    def loss_and_slopes(point: NDArray[np.float64]) -> tuple[float, list[float]]:
        factor, weight = np.exp(point[0]), point[1]
        scale, shifts = factor / spread, factor * weight * extra
        loss, by_scale, by_shifts = _log_loss_and_slopes(scores, labels, scale, shifts)
        by_log_factor = scale * by_scale + shifts @ by_shifts
        by_weight = factor * extra @ by_shifts + 2 * prior * weight
        return loss + prior * weight**2, [by_log_factor, by_weight]

    bounds = [(-10, 10), (None, None)]
    log_factor, weight = minimize(loss_and_slopes, [0.0, 0.0], jac=True, bounds=bounds).x
    return float(np.exp(log_factor)) / spread, float(weight) * spread


def log_loss(logits: Scores, labels: Indices) -> float:
    """Return the log loss on Platt's soft targets, which keep a faultless model's scale finite."""
    return _log_loss_and_slopes(logits, labels, 1, np.zeros(logits.shape[1]))[0]


def confidences(logits: Scores, labels: Indices) -> Scores:
    """Return the probabilities of each image's label and of its likeliest class, as [image, 2]."""
    pairs = []
    for rows in _blocks(logits):
        block = logits[rows].astype(np.float64)
        odds = np.exp(block - block.max(axis=1, keepdims=True))
        of_label = odds[np.arange(len(odds)), labels[rows]]
        pairs.append(np.stack([of_label, odds.max(axis=1)], axis=1) / odds.sum(axis=1)[:, None])
    return np.concatenate(pairs)


def _log_loss_and_slopes(
    scores: Scores, labels: Indices, scale: float, shifts: Scores
) -> tuple[float, float, Scores]:
    """Return the log loss of scale·scores + shifts, and its slopes by those two."""
    classes, doubt, weights = scores.shape[1], 1 / (len(labels) + 2), _balanced(labels)
    weights /= weights.sum()
    loss, by_scale, by_shifts = 0.0, 0.0, np.zeros(classes)
    for rows in _blocks(scores):
        block = scores[rows].astype(np.float64)
        right, logits = (np.arange(len(block)), labels[rows]), scale * block + shifts
        logits -= logits.max(axis=1, keepdims=True)
        odds = np.exp(logits)
        totals = odds.sum(axis=1)
        expected = (1 - doubt) * logits[right] + doubt * logits.mean(axis=1)
        loss += weights[rows] @ (np.log(totals) - expected)
        errors = odds / totals[:, None] - doubt / classes  # the probabilities less the targets
        errors[right] -= 1 - doubt
        by_scale += weights[rows] @ np.vecdot(errors, block)
        by_shifts += weights[rows] @ errors
    return float(loss), float(by_scale), by_shifts


def _blocks(scores: Scores) -> list[slice]:
    step = max(1, BLOCK // scores.shape[1])
    return [slice(start, start + step) for start in range(0, len(scores), step)]


def _balanced(labels: Indices) -> NDArray[np.float64]:
    return 1 / np.bincount(labels)[labels]
