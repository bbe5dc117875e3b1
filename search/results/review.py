"""What a model made of labelled images that it had not seen: a fit's folds, or an evaluation."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from search.records import Accuracy, ClassAccuracy, Mistake
from search.results.suspects import find_suspects
from spaces.fit import LARGE_CLASS
from trainers.data.archives import as_packed
from trainers.data.dataset import Indices
from trainers.validation.calibration import Scores
from trainers.validation.expectation import Share, Z
from trainers.validation.marks import Marks


@dataclass(frozen=True)
class Confused:
    """The images of one class that were taken for another."""

    label: int
    taken_for: int
    rows: Sequence[int]  # the surest mistake first
    share: float  # of the class's scored images, in percent


@dataclass(frozen=True, eq=False, kw_only=True)
class Review:
    """Each array has a row for each image. Only the rows that `marks` has as scored count."""

    class_names: Sequence[str]
    marks: Marks
    predicted: Indices
    # The probabilities of the label and of the prediction. Older fits have not kept them.
    confidences: Scores | None
    files: Sequence[str] = ()  # absolute paths, where the images are files
    hashes: Sequence[str] = ()  # of those files, if they may have changed since they were scored
    steadied: Mapping[int, Share] = field(default_factory=dict)  # recalls that are not counted
    small_class_variance: float = 1
    without_rule: "Review | None" = None  # the likeliest classes, where a rule gave the labels

    @property
    def believed(self) -> "Review":
        """What to correct labels by. A rule's label may be a class that the model disbelieves."""
        return self.without_rule or self

    @cached_property
    def classes(self) -> list[ClassAccuracy]:
        """The classes that have images, with the weakest first and the unmeasured ones last."""
        marks, rows = self.marks, []
        given = np.where(marks.is_scored, self.predicted, 0)
        doubted = {row: int(given[row]) for row in marks.relabelled}  # still given that class
        by_prediction = replace(marks, labels=given, relabelled=doubted)
        for label in np.flatnonzero(marks.images).tolist():
            is_small = marks.scenes[label] < LARGE_CLASS
            variance = self.small_class_variance if is_small else 1
            recall = _wilson(marks, label, variance)
            if recall and (steadied := as_accuracy(self.steadied.get(label))):
                # The stand-ins cannot tell that this one class is harder or easier than they are.
                low, high = min(recall.low, steadied.low), max(recall.high, steadied.high)
                recall = replace(steadied, low=low, high=high)
            mistakes = int(marks.scored[label] - marks.hits[label])
            rows.append(
                ClassAccuracy(
                    name=self.class_names[label],
                    images=int(marks.images[label]),
                    groups=int(marks.scenes[label]),
                    accuracy=recall.value if recall else None,
                    mistakes=mistakes if recall else None,
                    recall=recall,
                    precision=_wilson(by_prediction, label, variance) if recall else None,
                )
            )
        return sorted(rows, key=lambda row: (row.accuracy is None, row.accuracy, -row.images))

    @cached_property
    def confusions(self) -> list[Confused]:
        """Each kind of mistake, with the one that takes the largest share of its class first."""
        marks, by_kind = self.marks, defaultdict(list)
        wrong = np.flatnonzero(marks.is_scored & ~marks.right)
        if self.confidences is not None:
            own, best = self.confidences[wrong].T
            wrong = wrong[np.argsort(own - best, kind="stable")]
        for row in wrong.tolist():
            by_kind[int(marks.labels[row]), int(self.predicted[row])].append(row)
        found = (
            Confused(label, taken_for, rows, 100 * len(rows) / int(marks.scored[label]))
            for (label, taken_for), rows in sorted(by_kind.items())
        )
        return sorted(found, key=lambda kind: (-kind.share, -len(kind.rows)))

    @cached_property
    def suspects(self) -> list[int]:
        """The rows whose label is probably wrong, with the likeliest first."""
        rows = np.flatnonzero(self.marks.is_scored)
        if self.confidences is None or not len(rows):
            return []
        found = find_suspects(self.marks.labels[rows], self.predicted[rows], self.confidences[rows])
        return list(map(int, rows[found]))

    def mistake(self, row: int) -> Mistake:
        assert self.confidences is not None
        own, best = self.confidences[row].tolist()
        return Mistake(
            path=as_packed(self.files[row]),
            label=self.class_names[self.marks.labels[row]],
            suggested=self.class_names[self.predicted[row]],
            label_score=own,
            suggested_score=best,
        )


def as_accuracy(share: Share | None, lowest: float = 0) -> Accuracy | None:
    if not share:
        return None
    value, half = 100 * share.mean, 100 * share.half_width
    return Accuracy(value=value, low=max(lowest, 100 * share.low), high=min(100, value + half))


def _wilson(marks: Marks, label: int, variance: float) -> Accuracy | None:
    """Return a class's share of right images. In Wilson's interval, a group is one observation."""
    if not marks.measures(label):
        return None
    share = marks.accuracy(label)
    doubt = Z**2 * variance / float(marks.effective[label])
    middle = (share + doubt / 2) / (1 + doubt)
    half = math.sqrt(doubt * share * (1 - share) + doubt**2 / 4) / (1 + doubt)
    low, high = 100.0 * max(0, min(share, middle - half)), 100.0 * min(1, max(share, middle + half))
    if marks.relabelled:
        uncorrected = _wilson(marks.uncorrected, label, variance)
        low = min(low, uncorrected.low if uncorrected else 0.0)
    return Accuracy(value=100 * share, low=low, high=high)
