"""A fit's expected accuracy, with every class counting the same."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from spaces.fit import LARGE_CLASS
from trainers.data.dataset import Indices
from trainers.runtime.results import Metrics
from trainers.validation.marks import Marks

Z = 1.96  # 95%
# In a small class, each held-out image is also a large part of what the others are scored by. So
# their errors go together (Bates, Hastie and Tibshirani, JASA 2024); two images are as good as one.
SMALL_CLASS_VARIANCE = 2
RARE_CLASS_DOUBT = 0.05  # rare classes may be harder or easier than common ones, by about this much

# Some rising sizes. Each has the accuracies of the large classes that are cut down to it: on the
# images that they lost, and cross-validated on those that they kept.
StandIns = list[tuple[int, list[float], list[float]]]


@dataclass(frozen=True)
class Share:
    """A mean over classes, from 0 to 1."""

    mean: float
    variance: float
    classes: int

    @property
    def half_width(self) -> float:
        return Z * math.sqrt(self.variance)


def averaged(parts: Iterable[Share | None]) -> Share | None:
    known = [part for part in parts if part]
    classes = sum(part.classes for part in known)
    if not classes:
        return None
    return Share(
        sum(part.mean * part.classes for part in known) / classes,
        sum(part.variance * part.classes**2 for part in known) / classes**2,
        classes,
    )


def counted(marks: Marks, classes: Iterable[int]) -> Share | None:
    """Average these classes' held-out accuracies. Return None if none of them was measured."""
    measured = [label for label in classes if marks.scored[label]]

    def of_class(label: int) -> Share:
        right, total = int(marks.hits[label]), int(marks.scored[label])
        # Agresti and Coull's pseudo-counts, shared out: five right of five is no certainty.
        extra, effective = max(0.5, 2 / len(measured)), float(marks.effective[label])
        share = (right * (effective / total) + extra) / (effective + 2 * extra)
        factor = SMALL_CLASS_VARIANCE if marks.scenes[label] < LARGE_CLASS else 1
        return Share(right / total, factor * share * (1 - share) / effective, 1)

    return averaged(map(of_class, measured))


def gain(ours: Marks, theirs: Marks) -> Share | None:
    """Return the difference of two accuracies, paired by image."""
    both = ours.only(theirs.is_scored)
    won, lost = both.count(ours.right & ~theirs.right), both.count(theirs.right & ~ours.right)

    def of_class(label: int) -> Share:
        total, effective = int(both.scored[label]), float(both.effective[label])
        mean = int(won[label] - lost[label]) / total
        # With half a disagreement more, so that a class of two images is not without noise.
        differing = (int(won[label] + lost[label]) + 0.5 * (total / effective)) / total
        return Share(mean, (differing - mean**2) / effective, 1)

    found = averaged(map(of_class, np.flatnonzero(both.scored).tolist()))
    return _widened(found, both.covariance(ours.right.astype(float) - theirs.right))


def _widened(share: Share | None, variance: float) -> Share | None:
    return share and replace(share, variance=share.variance + variance)


@dataclass(frozen=True)
class Expectation:
    """The accuracy that a fit can expect on its large classes, its small ones, and all.

    Each is None if no such class has a second group, which could be held out.
    """

    marks: Marks
    stand_ins: StandIns

    @property
    def large(self) -> Share | None:
        return counted(self.marks, np.flatnonzero(self.marks.scenes >= LARGE_CLASS).tolist())

    @property
    def small(self) -> Share | None:
        marks = self.marks
        classes = np.flatnonzero((marks.scenes < LARGE_CLASS) & (marks.scored > 0))
        if len(classes) and self.stand_ins:
            return _pooled(marks, classes, self.stand_ins)
        return counted(marks, classes.tolist())

    @property
    def overall(self) -> Share | None:
        return _widened(averaged([self.large, self.small]), self.marks.covariance(self.marks.right))

    def metrics(self) -> Metrics:
        shares = {"balanced_acc": self.overall, "large_acc": self.large, "small_acc": self.small}
        return {name: 100 * share.mean if share else None for name, share in shares.items()}


def _pooled(marks: Marks, classes: Indices, stand_ins: StandIns) -> Share:
    """Return the posterior of a normal model with random effects.

    A class's accuracy is that of the stand-ins of its size, plus a shift that all small classes
    share, plus its own effect. So the fewer images there are, the more the stand-ins count.
    """
    sizes = marks.effective[classes]
    cut_to, recalls, validated = (np.array(column) for column in zip(*stand_ins, strict=True))
    gaps = _shrunk_mean(validated - recalls)
    prior, class_variance, optimism = (
        np.interp(np.log(sizes), np.log(cut_to), by_size)
        for by_size in (recalls.mean(axis=1), recalls.var(axis=1, ddof=1), gaps)
    )
    observed = marks.hits[classes] / marks.scored[classes] - optimism
    share = prior.clip(0.05, 0.95)
    precision = 1 / (class_variance + SMALL_CLASS_VARIANCE * share * (1 - share) / sizes)
    doubt = RARE_CLASS_DOUBT**2 + class_variance.mean() / recalls.shape[1]
    shift_variance = 1 / (precision.sum() + 1 / doubt)
    shifted = prior + shift_variance * precision @ (observed - prior)
    borrowed = 1 - class_variance * precision
    mean = (borrowed * shifted + (1 - borrowed) * observed).mean().clip(0, 1)
    variance = class_variance @ borrowed + shift_variance * borrowed.sum() ** 2
    return Share(float(mean), float(variance) / len(classes) ** 2, len(classes))


def _shrunk_mean(rows: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return each row's mean, shrunk to 0 as far as noise explains it (empirical Bayes)."""
    mean, noise = rows.mean(axis=1), rows.var(axis=1, ddof=1) / rows.shape[1]
    return np.asarray(mean * (1 - noise / np.maximum(mean**2, 1e-12)).clip(min=0))
