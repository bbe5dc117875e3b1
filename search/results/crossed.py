"""One 95% interval of a difference, over runs and scored images together.

Every seed is run in the same class orders, on the same shot draws, and scored on the same images,
so the four are crossed random effects. The classes are fixed, but for stand-ins.
`python -m benchmarks.coverage` measures how often the interval holds the truth.
"""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from spaces.runs import Replicate
from trainers.data.dataset import Indices

Floats = NDArray[np.float64]
Metric = Callable[[Indices, Indices], float | None]  # of each class's right answers and images
NORMAL = 1.959964  # the 97.5% quantile


def half_width(
    by_run: Floats, runs: Sequence[Replicate], by_image: Floats, labels: Indices, worth: Floats
) -> Floats:
    """Return how far the interval reaches to each side of the mean of `by_run` [..., run].

    `by_image` [..., run, image] is each image's part in that difference, and `worth` [..., image]
    is the most that it could be. With one run, the interval is over the images alone.
    """
    deviations = _within_classes(by_image, labels)
    covariance = deviations @ deviations.swapaxes(-1, -2)  # [..., run, run]
    unseen = _unseen_disagreements(worth)
    over_images: Floats = NORMAL * np.sqrt(covariance.mean(axis=(-2, -1)) + unseen)
    if len(runs) < 2:
        return over_images

    # The spread of the runs already holds all noise of the images but what the runs share.
    pairs = ~np.eye(by_image.shape[-2], dtype=bool)
    shared = covariance[..., pairs].mean(axis=-1) if pairs.any() else covariance[..., 0, 0]
    # Each part keeps its own quantile (Banerjee's rule). One pooled quantile (Satterthwaite's)
    # trusts two or three seeds that agree by luck.
    together: Floats = NORMAL * np.sqrt(shared.clip(min=0) + unseen)
    for levels in varied_axes(runs):
        means = np.stack([by_run[..., places].mean(axis=-1) for places in levels], axis=-1)
        together = np.hypot(together, student(means.std(axis=-1, ddof=1), len(levels)))
    return np.maximum(together, over_images)


def over_stand_ins(by_image: Floats, labels: Indices, base_classes: int) -> float:
    """Return the half-width from which classes play the new ones, a sample in a rehearsal."""
    by_class = np.bincount(labels, by_image.mean(axis=0))[base_classes:]
    if len(by_class) < 2:  # one class says nothing of others
        return np.inf
    return float(student(len(by_class) * by_class.std(ddof=1), len(by_class)))


def varied_axes(runs: Sequence[Replicate]) -> list[list[list[int]]]:
    """Group the runs' places by seed, by order and by draw, where there are several.

    Axes that change together count once, as when each seed has its own draw.
    """
    axes = []
    for axis in zip(*runs, strict=True):
        levels = [[n for n, at in enumerate(axis) if at == level] for level in dict.fromkeys(axis)]
        if len(levels) > 1 and levels not in axes:
            axes.append(levels)
    return axes


def student(deviation: Floats | float, count: int) -> Floats:
    """Return the half-width of Student's interval, for a mean of so many values."""
    from scipy.special import stdtrit  # slow to import

    half: Floats = stdtrit(count - 1, 0.975) * deviation / count**0.5
    return half


def class_worth(metric: Metric, hits: Floats, totals: Indices) -> Floats:
    """Return what one more right answer in each class adds to the metric."""
    # Off the ends, since the harmonic mean has no slope where both accuracies are 0.
    near, step = 0.99 * hits + 0.005 * totals, 1e-3

    def value(right: Floats) -> float:
        return metric(right, totals) or 0.0  # type: ignore[arg-type]

    start, classes = value(near), np.arange(len(totals))
    return np.array([(value(near + step * (classes == n)) - start) / step for n in classes])


def _within_classes(by_image: Floats, labels: Indices) -> Floats:
    """Centre each class's images, scaled so that their squares add up to an unbiased variance."""
    deviations = by_image.copy()
    # A class's only image stays as it is, which errs on the wide side.
    for label in np.flatnonzero(np.bincount(labels) > 1):
        parts = by_image[..., labels == label]
        scale = (1 - 1 / parts.shape[-1]) ** -0.5
        deviations[..., labels == label] = scale * (parts - parts.mean(axis=-1, keepdims=True))
    return deviations


def _unseen_disagreements(worth: Floats) -> Floats:
    """Return the variance of two more disagreements in four more images, as in Agresti–Coull.

    Without it, two methods that happen to agree on a few images would seem exactly equal.
    """
    squares = (worth**2).sum(axis=-1)
    images = squares**2 / (worth**4).sum(axis=-1)  # fewer than there are, if some count more
    variance: Floats = squares * 2 / (images + 4)
    return variance
