"""The validation of a fit: each image is scored once, by what was fitted without its fold."""

import numpy as np

from spaces.jobs import FOLDS
from trainers.data.dataset import Images, Indices, rows_by_value
from trainers.validation.rounds import Round

NO_FOLD = -1  # of a class's only group, which is always trained on


def keys_of(images: Images) -> Indices:
    """Return a number for each image that depends on its pixels alone."""
    return np.array([int.from_bytes(key[:7]) for key in images.keys], np.int64)


def groups_of(images: Images) -> Indices:
    """Return the images' groups. Where none were looked for, exact copies still form one."""
    return keys_of(images) if images.store.groups is None else images.groups


def ranks_in_class(groups: Indices, labels: Indices) -> Indices:
    """Number each class's groups from 0, in the files' order."""
    ranks = np.empty_like(labels)
    for rows in rows_by_value(labels):
        rank_of: dict[int, int] = {}
        ranks[rows] = [rank_of.setdefault(group, len(rank_of)) for group in groups[rows].tolist()]
    return ranks


def runs_of(ranks: Indices, size: int) -> Indices:
    """Cut a class of this many groups into even runs, at most one for each fold."""
    return ranks * min(size, FOLDS) // size


def assign_folds(groups: Indices, labels: Indices) -> Indices:
    """Cut each class into runs of groups, because neighbouring files are often of one occasion."""
    ranks, classes = ranks_in_class(groups, labels), rows_by_value(labels)
    fold_of: dict[int, int] = {}
    # A group that several classes share goes by the one that has the fewest.
    for rows in sorted(classes, key=lambda rows: ranks[rows].max()):
        first = groups[rows].min()  # so that classes of two groups do not share two folds
        runs = (first + runs_of(ranks[rows], ranks[rows].max() + 1)) % FOLDS
        for group, fold in zip(groups[rows].tolist(), runs.tolist(), strict=True):
            fold_of.setdefault(group, fold)
    folds = np.array([fold_of[group] for group in groups.tolist()])
    in_one_fold = [groups[rows] for rows in classes if np.ptp(folds[rows]) == 0]
    return np.where(np.isin(groups, np.concatenate([groups[:0], *in_one_fold])), NO_FOLD, folds)


def leaving_out(folds: Indices) -> dict[int, Round]:
    """Return a round for each fold that has images."""
    used = np.unique(folds[folds != NO_FOLD]).tolist()
    return {fold: Round(folds != fold, folds == fold) for fold in used}
