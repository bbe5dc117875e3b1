"""A fit's expected accuracy, with every class counting the same."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from statistics import fmean
from typing import NamedTuple, Self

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
MISLED = 0.05  # the level of each test for their being much harder
Floats = NDArray[np.float64]

# Some rising sizes. Each has the accuracies of the large classes that are cut down to it: on the
# images that they lost, and cross-validated on those that they kept.
StandIns = list[tuple[int, list[float], list[float]]]


@dataclass(frozen=True)
class Share:
    """A mean over classes, from 0 to 1."""

    mean: float
    variance: float
    classes: int
    unconfirmed: float = 0  # the part of the mean that rests on corrected labels
    unconfirmed_variance: float = 0  # what the variance is greater by without them

    @property
    def half_width(self) -> float:
        return Z * math.sqrt(self.variance)

    @property
    def low(self) -> float:
        variance = self.variance + self.unconfirmed_variance
        return self.mean - self.unconfirmed - Z * math.sqrt(variance)


def averaged(parts: Iterable[Share | None]) -> Share | None:
    known = [part for part in parts if part]
    classes = sum(part.classes for part in known)
    if not classes:
        return None
    return Share(
        sum(part.mean * part.classes for part in known) / classes,
        sum(part.variance * part.classes**2 for part in known) / classes**2,
        classes,
        sum(part.unconfirmed * part.classes for part in known) / classes,
        sum(part.unconfirmed_variance * part.classes**2 for part in known) / classes**2,
    )


def counted(
    marks: Marks, classes: Iterable[int], small_variance: float = SMALL_CLASS_VARIANCE
) -> Share | None:
    """Average these classes' held-out accuracies. Return None if none of them was measured."""
    measured = [label for label in classes if marks.scored[label]]

    def variance(of: Marks, label: int) -> float:
        if not of.measures(label):
            return 0.0
        right, total = int(of.hits[label]), int(of.scored[label])
        # Agresti and Coull's pseudo-counts, shared out: five right of five is no certainty.
        extra, effective = max(0.5, 2 / len(measured)), float(of.effective[label])
        share = (right * (effective / total) + extra) / (effective + 2 * extra)
        factor = small_variance if of.scenes[label] < LARGE_CLASS else 1
        return factor * share * (1 - share) / effective

    def of_class(label: int) -> Share:
        now, without = variance(marks, label), variance(marks.uncorrected, label)
        unconfirmed = float(marks.unconfirmed[label])
        return Share(marks.accuracy(label), now, 1, unconfirmed, max(0, without - now))

    return averaged(map(of_class, measured))


def balanced(marks: Marks) -> Share | None:
    """Return the accuracy on a test set. No image was fitted on, so errors do not go together."""
    share = counted(marks, range(len(marks.scored)), small_variance=1)
    return _widened(share, marks.covariance(marks.right))


def gain(ours: Marks, theirs: Marks, small_variance: float = SMALL_CLASS_VARIANCE) -> Share | None:
    """Return the difference of two accuracies, paired by image."""
    both = ours.only(theirs.is_scored)
    won, lost = both.count(ours.right & ~theirs.right), both.count(theirs.right & ~ours.right)

    def of_class(label: int) -> Share:
        total, effective = int(both.scored[label]), float(both.effective[label])
        mean = int(won[label] - lost[label]) / total
        # With half a disagreement more, so that a class of two images is not without noise.
        differing = (int(won[label] + lost[label]) + 0.5 * (total / effective)) / total
        factor = small_variance if both.scenes[label] < LARGE_CLASS else 1
        return Share(mean, factor * (differing - mean**2) / effective, 1)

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
        if len(self._small_classes) and self.stand_ins:
            return _pooled(self.marks, self._small_classes, self.stand_ins)[0]
        return counted(self.marks, self._small_classes.tolist())

    @property
    def steadied(self) -> dict[int, Share]:
        """Each small class's accuracy, if stand-ins have a part in it. Their mean is `small`."""
        classes = self._small_classes
        if not (len(classes) and self.stand_ins):
            return {}
        each = _pooled(self.marks, classes, self.stand_ins)[1]
        return dict(zip(classes.tolist(), each, strict=True))

    @property
    def _small_classes(self) -> Indices:
        return np.flatnonzero((self.marks.scenes < LARGE_CLASS) & (self.marks.scored > 0))

    @property
    def overall(self) -> Share | None:
        return _widened(averaged([self.large, self.small]), self.marks.covariance(self.marks.right))

    def without_misleading_stand_ins(self) -> Self:
        """Drop them if the small classes do clearly worse than they foretell."""
        from scipy.special import ndtri  # slow to import

        classes, plain = self._small_classes, replace(self, stand_ins=[])
        pooled, own = self.small, plain.small
        if not (pooled and own and own.mean < pooled.mean):
            return self
        prior, observed, _, precision, doubt = _evidence(self.marks, classes, self.stand_ins)
        each = (observed - prior) / np.sqrt(1 / precision + doubt)
        shift = np.average(observed - prior, weights=precision)
        together = shift / np.sqrt(1 / precision.sum() + doubt)
        is_far = each.min() < ndtri(MISLED / len(classes)) or together < ndtri(MISLED)
        return plain if is_far else self

    def metrics(self) -> Metrics:
        shares = {"balanced_acc": self.overall, "large_acc": self.large, "small_acc": self.small}
        return {name: 100 * share.mean if share else None for name, share in shares.items()}


class _Evidence(NamedTuple):
    """What the stand-ins and their own images say of each small class."""

    prior: Floats
    observed: Floats
    class_variance: Floats
    precision: Floats  # of the observed accuracy around the prior
    doubt: float  # the variance of a shift that all of them share


def _evidence(marks: Marks, classes: Indices, stand_ins: StandIns) -> _Evidence:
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
    return _Evidence(prior, observed, class_variance, precision, doubt)


def _pooled(marks: Marks, classes: Indices, stand_ins: StandIns) -> tuple[Share, list[Share]]:
    """Return the posteriors of a normal model with random effects: the mean's, and each class's.

    A class's accuracy is that of the stand-ins of its size, plus a shift that all small classes
    share, plus its own effect. So the fewer images there are, the more the stand-ins count.
    """
    prior, observed, class_variance, precision, doubt = _evidence(marks, classes, stand_ins)
    shift_variance = 1 / (precision.sum() + 1 / doubt)
    shifted = prior + shift_variance * precision @ (observed - prior)
    borrowed = 1 - class_variance * precision
    means = borrowed * shifted + (1 - borrowed) * observed
    mean = float(means.mean().clip(0, 1))
    variance = class_variance @ borrowed + shift_variance * borrowed.sum() ** 2
    variances = class_variance * borrowed + shift_variance * borrowed**2
    unconfirmed = marks.unconfirmed[classes]
    each = np.stack([_as_shares(means, mean), variances, unconfirmed], axis=1).tolist()
    overall = Share(mean, float(variance) / len(classes) ** 2, len(classes), fmean(unconfirmed))
    return overall, [Share(share, spread, 1, part) for share, spread, part in each]


def _as_shares(values: NDArray[np.float64], mean: float) -> NDArray[np.float64]:
    """Cut values to between 0 and 1, and shift them so that they still have this mean."""
    shifts = np.unique([-values, 1 - values])  # between these, the mean is linear in the shift
    means = [(values + shift).clip(0, 1).mean() for shift in shifts]
    return np.asarray((values + np.interp(mean, means, shifts)).clip(0, 1))


def _shrunk_mean(rows: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return each row's mean, shrunk to 0 as far as noise explains it (empirical Bayes)."""
    mean, noise = rows.mean(axis=1), rows.var(axis=1, ddof=1) / rows.shape[1]
    return np.asarray(mean * (1 - noise / np.maximum(mean**2, 1e-12)).clip(min=0))
