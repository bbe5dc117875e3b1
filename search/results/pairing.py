"""Compare two models on the images that both held out, paired by image and counted by group."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from search.records import Accuracy
from search.results.review import Review, as_accuracy
from trainers.data.dataset import Indices
from trainers.validation.expectation import SMALL_CLASS_VARIANCE, gain
from trainers.validation.folds import NO_FOLD
from trainers.validation.marks import Marks
from trainers.validation.rounds import Mask

Names = NDArray[np.str_]  # each image's class


@dataclass(frozen=True, kw_only=True)
class Paired:
    rival: str
    gain: Accuracy | None  # in balanced accuracy; None if no image can be compared
    images: int
    groups: int
    classes: int
    relabelled: int  # images that both have, but under different or corrected labels
    seen: int  # images that both have, and whose scene one of them was fitted on


def paired(ours: Review, theirs: Review, rival: str, is_test_set: bool = False) -> Paired:
    """An image is known by its file's content, or by its path where the reviews have no hashes."""
    our_rows, their_rows = _rows_by_image(ours), _rows_by_image(theirs)
    in_both = [(row, their_rows[key]) for key, row in our_rows.items() if key in their_rows]
    here, there = np.array(in_both, np.int64).reshape(-1, 2).T
    our_groups, their_groups = _joined_groups(ours.marks, theirs.marks, here, there)
    is_held_out = _is_held_out(ours.marks, our_groups)[here]
    is_held_out &= _is_held_out(theirs.marks, their_groups)[there]
    our_names, their_names = (np.array(r.class_names)[r.marks.labels] for r in (ours, theirs))
    agrees = our_names[here] == their_names[there]
    agrees &= ~np.isin(here, [*ours.marks.relabelled]) & ~np.isin(there, [*theirs.marks.relabelled])
    small_variance = 1 if is_test_set else SMALL_CLASS_VARIANCE

    def gain_on(images: Mask, names: Names, *rights: Mask) -> Accuracy | None:
        if not images.any():
            return None
        labels, groups = np.unique(names[images], return_inverse=True)[1], our_groups[here[images]]
        first, second = (Marks(labels, groups, np.zeros_like(labels), r[images]) for r in rights)
        return as_accuracy(gain(first, second, small_variance), lowest=-100)

    is_paired = is_held_out & agrees
    gained = gain_on(is_paired, our_names[here], ours.marks.right[here], theirs.marks.right[there])
    # A report offers only one model's mistakes for correction. That model gains by the corrected
    # labels, and also if those images are left out.
    (our_former, our_right), (their_former, their_right) = map(_uncorrected, (ours, theirs))
    agreed = our_former[here] == their_former[there]
    before = gain_on(is_held_out & agreed, our_former[here], our_right[here], their_right[there])
    if gained and before:
        gained = replace(
            gained, low=min(gained.low, before.low), high=max(gained.high, before.high)
        )
    return Paired(
        rival=rival,
        gain=gained,
        images=int(is_paired.sum()),
        groups=len(np.unique(our_groups[here[is_paired]])),
        classes=len(np.unique(our_names[here[is_paired]])),
        relabelled=int((~agrees).sum()),
        seen=int((agrees & ~is_held_out).sum()),
    )


def _uncorrected(review: Review) -> tuple[Names, Mask]:
    """Return each image's class before any correction, and whether the model is right by that."""
    labels, right = review.marks.labels.copy(), review.marks.right.copy()
    for row, former in review.marks.relabelled.items():
        labels[row], right[row] = former, not right[row] and review.predicted[row] == former
    return np.array(review.class_names)[labels], right


def _rows_by_image(review: Review) -> dict[str, int]:
    return {key: row for row, key in enumerate(review.hashes or review.files)}


def _joined_groups(
    ours: Marks, theirs: Marks, here: Indices, there: Indices
) -> tuple[Indices, Indices]:
    """Number both sides' images by scene. Two are of one scene if either side says so."""
    from scipy.sparse import coo_array  # slow to import
    from scipy.sparse.csgraph import connected_components

    left, right = (np.unique(marks.groups, return_inverse=True)[1] for marks in (ours, theirs))
    right += left.max() + 1
    links = coo_array((np.ones(len(here)), (left[here], right[there])), (right.max() + 1,) * 2)
    scenes = connected_components(links, directed=False)[1].astype(np.int64)
    return scenes[left], scenes[right]


def _is_held_out(marks: Marks, groups: Indices) -> Mask:
    """A scene that lies in several folds was fitted on, whichever of them was scored."""
    distinct = np.unique([groups, marks.folds], axis=1)[0]
    return np.asarray((np.bincount(distinct)[groups] == 1) & (marks.folds != NO_FOLD))
