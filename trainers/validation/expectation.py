"""A fit's expected accuracy, with every class counting the same."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from spaces.fit import LARGE_CLASS
from trainers.runtime.results import RIGHT, UNMEASURED, Metrics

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


def counted(marks: Iterable[str]) -> Share | None:
    """Average the classes' held-out accuracies. Return None if none of them was measured."""
    measured = [letters for letters in marks if UNMEASURED not in letters]

    def of_class(letters: str) -> Share:
        # Agresti and Coull's pseudo-counts, shared out: five right of five is no certainty.
        extra, right, total = max(0.5, 2 / len(measured)), letters.count(RIGHT), len(letters)
        share = (right + extra) / (total + 2 * extra)
        factor = SMALL_CLASS_VARIANCE if total < LARGE_CLASS else 1
        return Share(right / total, factor * share * (1 - share) / total, 1)

    return averaged(map(of_class, measured))


@dataclass(frozen=True)
class Expectation:
    """The accuracy that a fit can expect on its large classes, its small ones, and all."""

    marks: Sequence[str]  # for each class, a mark for each of its images
    stand_ins: StandIns

    @property
    def large(self) -> Share | None:
        return counted(letters for letters in self.marks if len(letters) >= LARGE_CLASS)

    @property
    def small(self) -> Share | None:
        marks = [m for m in self.marks if len(m) < LARGE_CLASS and UNMEASURED not in m]
        return _pooled(marks, self.stand_ins) if marks and self.stand_ins else counted(marks)

    @property
    def overall(self) -> Share:
        found = averaged([self.large, self.small])
        assert found  # a fit without a class to measure is refused
        return found

    def metrics(self) -> Metrics:
        shares = {"balanced_acc": self.overall, "large_acc": self.large, "small_acc": self.small}
        return {name: 100 * share.mean if share else None for name, share in shares.items()}


def _pooled(marks: Sequence[str], stand_ins: StandIns) -> Share:
    """Return the posterior of a normal model with random effects.

    A class's accuracy is that of the stand-ins of its size, plus a shift that all small classes
    share, plus its own effect. So the fewer images there are, the more the stand-ins count.
    """
    sizes = np.array([len(letters) for letters in marks])
    cut_to, recalls, validated = (np.array(column) for column in zip(*stand_ins, strict=True))
    gaps = _shrunk_mean(validated - recalls)
    prior, class_variance, optimism = (
        np.interp(np.log(sizes), np.log(cut_to), by_size)
        for by_size in (recalls.mean(axis=1), recalls.var(axis=1, ddof=1), gaps)
    )
    observed = np.array([letters.count(RIGHT) for letters in marks]) / sizes - optimism
    share = prior.clip(0.05, 0.95)
    precision = 1 / (class_variance + SMALL_CLASS_VARIANCE * share * (1 - share) / sizes)
    doubt = RARE_CLASS_DOUBT**2 + class_variance.mean() / recalls.shape[1]
    shift_variance = 1 / (precision.sum() + 1 / doubt)
    shifted = prior + shift_variance * precision @ (observed - prior)
    borrowed = 1 - class_variance * precision
    mean = (borrowed * shifted + (1 - borrowed) * observed).mean().clip(0, 1)
    variance = class_variance @ borrowed + shift_variance * borrowed.sum() ** 2
    return Share(float(mean), float(variance) / len(marks) ** 2, len(marks))


def _shrunk_mean(rows: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return each row's mean, shrunk to 0 as far as noise explains it (empirical Bayes)."""
    mean, noise = rows.mean(axis=1), rows.var(axis=1, ddof=1) / rows.shape[1]
    return np.asarray(mean * (1 - noise / np.maximum(mean**2, 1e-12)).clip(min=0))
