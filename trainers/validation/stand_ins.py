"""How well large classes do when they are cut down to the sizes of the small ones.

A small class has too few images to measure it well. A cut class is measured on all that it lost.
It keeps its first groups, and not a random few: a rare class's images often come from one occasion.
It is also cross-validated on those, which shows how far that flatters a small class.
"""

from itertools import product, repeat

import numpy as np

from spaces.fit import LARGE_CLASS, STAND_IN_TURNS
from spaces.settings import Technique
from trainers.data.dataset import Indices, rows_by_value
from trainers.heads.head import TrainingFeatures
from trainers.validation.expectation import StandIns
from trainers.validation.folds import ranks_in_class, runs_of
from trainers.validation.offset import smallness
from trainers.validation.rounds import Round
from trainers.validation.tuner import validate_head


def stand_in_accuracies(
    head: Technique | None, bonus: float, images: TrainingFeatures, groups: Indices
) -> StandIns:
    """Measure large classes at the least, the median and the greatest size of the small ones."""
    labels = images.labels.cpu().numpy()
    ranks = ranks_in_class(groups, labels)
    scenes = np.array([ranks[rows].max() + 1 for rows in rows_by_value(labels)])
    # A class cannot lose a group that another one trains on.
    shared = [labels[rows] for rows in rows_by_value(groups) if np.ptp(labels[rows])]
    large = np.setdiff1d(np.flatnonzero(scenes >= LARGE_CLASS), np.concatenate([[], *shared]))
    small = scenes[(scenes > 1) & (scenes < LARGE_CLASS)]
    if len(large) < STAND_IN_TURNS or not len(small):
        return []

    sizes = np.unique(np.quantile(small, [0, 0.5, 1], method="lower")).tolist()
    found: StandIns = [(size, [], []) for size in sizes]
    for (size, on_lost, on_kept), turn in product(found, range(STAND_IN_TURNS)):
        cut = large[turn::STAND_IN_TURNS]
        is_cut, folds = np.isin(labels, cut), runs_of(ranks, size)
        lost, kept = is_cut & (ranks >= size), is_cut & (ranks < size)
        parts = [lost, *(kept & (folds == fold) for fold in np.unique(folds[kept]))]
        rounds = [Round(~(scored | lost), scored) for scored in parts]
        scores, _ = validate_head(head, rounds, repeat(images))
        shifted = scores.cpu().numpy() + bonus * smallness(labels[~lost], groups[~lost])
        right = np.zeros_like(is_cut)
        right[is_cut] = shifted.argmax(axis=1) == labels[is_cut]
        on_lost += [float(right[lost & (labels == label)].mean()) for label in cut]
        on_kept += [float(right[kept & (labels == label)].mean()) for label in cut]
    return found
