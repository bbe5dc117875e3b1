"""Which images a cross-validation got right. The images of one group count as one observation."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from trainers.data.dataset import Indices, rows_by_value, shared_groups
from trainers.runtime.results import RIGHT, UNMEASURED, WRONG
from trainers.validation.folds import NO_FOLD
from trainers.validation.rounds import Mask


@dataclass(frozen=True)
class Marks:
    labels: Indices
    groups: Indices
    folds: Indices  # NO_FOLD where an image was not scored
    right: Mask
    # The former label of each row whose label may be a model's own suggestion, or else that label.
    relabelled: Mapping[int, int] = field(default_factory=dict)

    @classmethod
    def from_stored(cls, result: Mapping[str, Any]) -> Self:
        letters = np.array(list("".join(result["marks"])))
        labels = np.repeat(range(len(result["marks"])), list(map(len, result["marks"])))
        groups = np.array(result["mark_groups"] or range(len(labels)))
        folds = np.array(list(result["mark_folds"]), np.int64)
        return cls(
            labels, groups, np.where(letters == UNMEASURED, NO_FOLD, folds), letters == RIGHT
        )

    def to_stored(self) -> dict[str, Any]:
        """Return these fields of a result, with the images in the order of their classes."""
        classes = rows_by_value(self.labels)
        letters = np.where(self.is_scored, np.where(self.right, RIGHT, WRONG), UNMEASURED)
        order = np.concatenate(classes)
        return {
            "marks": ["".join(letters[rows]) for rows in classes],
            "mark_groups": shared_groups(self.groups[order]),
            "mark_folds": "".join(map(str, self.folds[order].clip(min=0).tolist())),
        }

    @property
    def is_scored(self) -> Mask:
        return np.asarray(self.folds != NO_FOLD)

    def only(self, images: Mask) -> Self:
        """Return the marks as if no other image had been scored."""
        return replace(self, folds=np.where(images, self.folds, NO_FOLD))

    def count(self, images: Mask) -> Indices:
        """Count those of these images that were scored, by class."""
        return np.bincount(self.labels[images & self.is_scored], minlength=self.labels.max() + 1)

    @cached_property
    def images(self) -> Indices:
        return np.bincount(self.labels)

    @cached_property
    def scenes(self) -> Indices:
        """Each class's number of groups."""
        return np.bincount(self.labels[np.unique(self._cells, return_index=True)[1]])

    @cached_property
    def scored(self) -> Indices:
        return self.count(self.is_scored)

    @cached_property
    def hits(self) -> Indices:
        return self.count(self.right)

    @cached_property
    def uncorrected(self) -> Self:
        """The marks if each hit on a relabelled image is only a mistake that the label repeats."""
        labels, right = self.labels.copy(), self.right.copy()
        for row, former in self.relabelled.items():
            if self.right[row]:
                labels[row], right[row] = former, False
        return replace(self, labels=labels, right=right, relabelled={})

    @cached_property
    def unconfirmed(self) -> NDArray[np.float64]:
        """How much lower each class's accuracy is in `uncorrected`."""
        falls = (self.accuracy(c) - self.uncorrected.accuracy(c) for c in range(len(self.scored)))
        return np.fromiter(falls, float)

    def measures(self, label: int) -> bool:
        return label < len(self.scored) and bool(self.scored[label])

    def accuracy(self, label: int) -> float:
        return int(self.hits[label]) / int(self.scored[label]) if self.measures(label) else 0.0

    @cached_property
    def effective(self) -> NDArray[np.float64]:
        """How many independent images each class's scored ones are worth (Kish, 1965)."""
        in_cell = np.bincount(self._cells, self.is_scored)[self._cells]
        squares = np.bincount(self.labels, in_cell * self.is_scored)
        return np.asarray(self.scored**2 / squares.clip(min=1))

    def covariance(self, values: NDArray[Any]) -> float:
        """Return what groups that span classes add to the variance of the mean class's value."""
        if len(np.unique(self.groups)) == self.scenes.sum():
            return 0.0
        sizes = self.scored.clip(min=1)
        means = np.bincount(self.labels, values * self.is_scored) / sizes
        errors = self.is_scored * (values - means[self.labels]) / sizes[self.labels]
        by_group = np.bincount(np.unique(self.groups, return_inverse=True)[1], errors)
        across = (by_group**2).sum() - (np.bincount(self._cells, errors) ** 2).sum()
        classes = max(1, int(np.count_nonzero(self.scored)))
        return self._for_few_groups() * max(0.0, float(across)) / classes**2

    def _for_few_groups(self) -> float:
        """Return the factor that makes a normal interval Student's, for so many groups."""
        from scipy.special import ndtri, stdtrit  # slow to import

        sizes = np.unique(self.groups[self.is_scored], return_counts=True)[1]
        groups = max(2.0, float(sizes.sum() ** 2 / max(1, (sizes**2).sum())))
        return groups / (groups - 1) * float(stdtrit(groups - 1, 0.975) / ndtri(0.975)) ** 2

    @cached_property
    def _cells(self) -> Indices:
        """Number the pairs of a class and a group."""
        groups = np.unique(self.groups, return_inverse=True)[1]
        return np.unique(self.labels * len(groups) + groups, return_inverse=True)[1]
