"""Temperature scaling (Guo et al., ICML 2017), and the top scores that known classes reach.

Both are measured on held-out images, with every class counting the same.
"""

import numpy as np
from numpy.typing import NDArray

from spaces.settings import Settings
from trainers.data.dataset import Indices

Scores = NDArray[np.floating]  # [image, class]
SHARES = np.linspace(0, 1, 201)


class Calibration(Settings):
    scale: float  # of the network's scores, to make their softmax a probability
    top_scores: tuple[float, ...]  # quantiles of an image's best score, at SHARES

    def threshold(self, rate: float) -> float:
        """Return the top score that this share of known images stays below."""
        return float(np.interp(rate, SHARES, self.top_scores))


def calibrate(scores: Scores, labels: Indices) -> Calibration:
    top = np.quantile(scores.max(axis=1), SHARES, weights=_balanced(labels), method="inverted_cdf")
    return Calibration(scale=fit_scale(scores, labels)[0], top_scores=tuple(top.tolist()))


def fit_scale(
    scores: Scores, labels: Indices, by_class: Scores | None = None
) -> tuple[float, float]:
    """Return the a and b at which a·(scores + b·by_class) has the least log loss."""
    from scipy.optimize import minimize  # slow to import

    spread = float(scores.std(axis=1).mean()) or 1.0
    extra = np.zeros(scores.shape[1]) if by_class is None else by_class

    def loss(point: NDArray[np.float64]) -> float:
        logits = np.exp(point[0]) * (scores / spread + point[1] * extra)
        # A weak prior keeps b near 0 where class sizes hardly differ.
        return log_loss(logits, labels) + float(point[1] ** 2) / (10 * len(labels))

    log_scale, weight = minimize(loss, [0.0, 0.0], bounds=[(-10, 10), (None, None)]).x
    return float(np.exp(log_scale)) / spread, float(weight) * spread


def log_loss(logits: Scores, labels: Indices) -> float:
    """Return the log loss on Platt's soft targets, which keep a faultless model's scale finite."""
    from scipy.special import log_softmax

    surprise, doubt = -log_softmax(logits.astype(np.float64), axis=1), 1 / (len(labels) + 2)
    losses = (1 - doubt) * surprise[np.arange(len(labels)), labels] + doubt * surprise.mean(axis=1)
    return float(np.average(losses, weights=_balanced(labels)))


def _balanced(labels: Indices) -> NDArray[np.float64]:
    return 1 / np.bincount(labels)[labels]
