"""A validation is a list of rounds. Each says which images fit, and which are then scored."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from spaces.jobs import FOLDS
from trainers.data.dataset import Images, Indices, rows_by_value

Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Round:
    fitted: Mask  # a head is fitted on these images, or a choice is made on them
    scored: Mask


def held_out(images: int, training_images: int) -> list[Round]:
    """Fit on the training images, which come first, and score the others."""
    is_training = np.arange(images) < training_images
    return [Round(is_training, ~is_training)]


def folds_by_class(images: Images) -> Indices:
    """Deal each class's scenes out to the folds. A class gets the same ones in any company."""
    folds, groups = np.zeros(len(images), np.int64), images.groups
    for rows in rows_by_value(images.labels):
        folds[rows] = np.unique(groups[rows], return_inverse=True)[1] % FOLDS
    return folds


def shots_left_out(training: Images, scored: Images, base_classes: int) -> list[Round]:
    """Like `held_out`, where the new classes' shots are among both kinds of images.

    Each round fits without a fifth of each new class's scenes, and scores those. The base classes'
    validation images are dealt out among the rounds.
    """
    labels = np.concatenate([training.labels, scored.labels])
    folds = np.concatenate([folds_by_class(training), folds_by_class(scored)])
    is_training, is_new = np.arange(len(labels)) < len(training), labels >= base_classes
    rounds = [
        Round(is_training & ~(is_new & (folds == fold)), ~is_training & (folds == fold))
        for fold in range(FOLDS)
    ]
    return [round_ for round_ in rounds if round_.scored.any()]


def dealing_order(labels: Indices, groups: Indices, earlier: Sequence[int] = ()) -> list[int]:
    """List the groups class by class, after those that keep their places from other images."""
    return list(dict.fromkeys([*earlier, *groups[np.argsort(labels, kind="stable")].tolist()]))


def halves(
    labels: Indices, groups: Indices, base_classes: int, earlier: Sequence[int] = ()
) -> list[Round]:
    """Fit on one half of each class's groups and score the other, both ways round."""
    is_odd = np.isin(groups, dealing_order(labels, groups, earlier)[1::2])
    sides = (labels >= base_classes).astype(np.int64)
    odd_share = np.bincount(sides, is_odd)[sides] / np.bincount(sides)[sides]
    is_alone = odd_share % 1 == 0  # no score exists without both base and new classes
    even, odd = ~is_odd | is_alone, is_odd | is_alone
    return [Round(even, odd), Round(odd, even)]


def scored_images(rounds: Sequence[Round]) -> tuple[Indices, Indices]:
    """Return the images that are scored, and each one's place in the rounds' joined outputs.

    An image that several rounds score takes the first of them.
    """
    joined = np.concatenate([np.flatnonzero(round_.scored) for round_ in rounds])
    return np.unique(joined, return_index=True)
