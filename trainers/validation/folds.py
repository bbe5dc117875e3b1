"""The validation of a fit: each image is scored once, by what was fitted without its fold."""

import numpy as np

from spaces.jobs import FOLDS
from trainers.data.dataset import Images, Indices
from trainers.validation.rounds import Round

NO_FOLD = -1  # of a class's only image, which is always trained on


def keys_of(images: Images) -> Indices:
    """Return a number for each image that depends on its pixels alone."""
    return np.array([int.from_bytes(key[:7]) for key in images.keys], np.int64)


def ranks_in_class(keys: Indices, labels: Indices) -> Indices:
    """Number each class's images from 0, in the files' order. Copies share a number."""
    ranks = np.empty_like(labels)
    for label in np.unique(labels):
        class_keys = keys[labels == label].tolist()
        rank_of = {key: rank for rank, key in enumerate(dict.fromkeys(class_keys))}
        ranks[labels == label] = [rank_of[key] for key in class_keys]
    return ranks


def runs_of(ranks: Indices, size: int) -> Indices:
    """Cut a class of this many images into even runs, at most one for each fold."""
    return ranks * min(size, FOLDS) // size


def assign_folds(keys: Indices, labels: Indices) -> Indices:
    """Cut each class into runs of files, because neighbours are often of one scene."""
    folds, ranks = np.full(len(labels), NO_FOLD), ranks_in_class(keys, labels)
    for label in np.unique(labels):
        in_class = labels == label
        distinct = ranks[in_class].max() + 1
        if distinct > 1:
            first = keys[in_class].min()  # so that classes of two images do not share two folds
            folds[in_class] = (first + runs_of(ranks[in_class], distinct)) % FOLDS
    return folds


def leaving_out(folds: Indices) -> dict[int, Round]:
    """Return a round for each fold that has images."""
    used = np.unique(folds[folds != NO_FOLD]).tolist()
    return {fold: Round(folds != fold, folds == fold) for fold in used}
