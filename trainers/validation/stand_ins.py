"""How well large classes do when they are cut down to the sizes of the small ones.

A small class has too few images to measure it well. A cut class is measured on all that it lost.
It keeps its first files, and not a random few: a rare class's images often come from one occasion.
It is also cross-validated on those, which shows how far that flatters a small class.
"""

from itertools import product

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from spaces.fit import LARGE_CLASS
from spaces.settings import Technique
from trainers.data.dataset import Indices
from trainers.runtime.heartbeat import heartbeat
from trainers.validation.expectation import StandIns
from trainers.validation.folds import fitted_head, ranks_in_class, runs_of, smallness

GROUPS = 3  # of large classes; one is cut at a time, so that the others stay large rivals
Mask = NDArray[np.bool_]


@torch.no_grad()
def stand_in_accuracies(
    head: Technique | None, bonus: float, features: Tensor, labels: Indices, keys: Indices
) -> StandIns:
    """Cut them to the least, the median and the greatest size of the measured small classes."""
    ranks = ranks_in_class(keys, labels)
    distinct = np.array([ranks[labels == label].max() + 1 for label in np.unique(labels)])
    large = np.flatnonzero(distinct >= LARGE_CLASS)
    small = distinct[(distinct > 1) & (np.bincount(labels) < LARGE_CLASS)]
    if len(large) < GROUPS or not len(small):
        return []

    def is_right(scored: Mask, lost: Mask) -> Mask:
        known = ~(scored | lost)
        own_labels = torch.tensor(labels[known], device=features.device)
        fitted = fitted_head(head, features[torch.from_numpy(known)], own_labels)
        scores = fitted(features[torch.from_numpy(scored)].float(), None)
        shifted = scores.cpu().numpy() + bonus * smallness(labels[~lost])
        return np.asarray(shifted.argmax(axis=1) == labels[scored])

    sizes = np.unique(np.quantile(small, [0, 0.5, 1], method="lower")).tolist()
    found: StandIns = [(size, [], []) for size in sizes]
    for (size, on_lost, on_kept), group in heartbeat.over([*product(found, range(GROUPS))]):
        is_cut = np.isin(labels, cut := large[group::GROUPS])
        lost, kept = is_cut & (ranks >= size), is_cut & (ranks < size)
        folds, right = runs_of(ranks, size), np.zeros_like(lost)
        for scored in (lost, *(kept & (folds == fold) for fold in np.unique(folds[kept]))):
            right[scored] = is_right(scored, lost)
        on_lost += [float(right[lost & (labels == label)].mean()) for label in cut]
        on_kept += [float(right[kept & (labels == label)].mean()) for label in cut]
    return found
