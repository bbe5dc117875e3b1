"""How well large classes do when they are cut down to the sizes of the small ones.

A small class has too few images to measure it well. A cut class is measured on all that it lost.
It keeps its first files, and not a random few: a rare class's images often come from one occasion.
"""

from itertools import product

import numpy as np
import torch
from torch import Tensor

from spaces.fit import LARGE_CLASS
from spaces.settings import Technique
from trainers.data.dataset import Indices
from trainers.engine.heartbeat import heartbeat
from trainers.fit.estimate import StandIns
from trainers.fit.examples import fitted_head, ranks_in_class, smallness

GROUPS = 3  # of large classes; one is cut at a time, so that the others stay large rivals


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

    sizes = np.unique(np.quantile(small, [0, 0.5, 1], method="lower")).tolist()
    recalls: dict[int, list[float]] = {size: [] for size in sizes}
    for size, group in heartbeat.over([*product(sizes, range(GROUPS))]):
        is_lost = np.isin(labels, cut := large[group::GROUPS]) & (ranks >= size)
        kept, lost = labels[~is_lost], labels[is_lost]
        fitted = fitted_head(head, features[~is_lost], torch.tensor(kept, device=features.device))
        scores = fitted(features[is_lost].float(), None).cpu().numpy() + bonus * smallness(kept)
        recalls[size] += [float(np.mean(scores[lost == n].argmax(axis=1) == n)) for n in cut]
    return [*recalls.items()]
