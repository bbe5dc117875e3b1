"""Each descriptor's nearest neighbours, at a cost that grows in step with their number."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from trainers.data.dataset import Indices
from trainers.data.likeness import Floats
from trainers.runtime.heartbeat import heartbeat

NEIGHBOURS = 16
SHRINKAGE, SAMPLE = 0.2, 5000  # of the whitening
BLOCK = 4000  # descriptors that are all compared with each other
CELL, PROBES = 700, 3  # of the index: descriptors a cell, and the cells that each is put in


def whitened(descriptors: Floats) -> Floats:
    """Play down what many pictures share, so that what is left belongs to one scene."""
    centred = _at_length_one(descriptors)
    centred -= centred.mean(axis=0)
    sample = centred[:: 1 + len(centred) // SAMPLE].astype(float)
    variances, axes = np.linalg.eigh(sample.T @ sample)
    relative = variances.clip(min=0) / max(variances.mean(), 1e-12)
    # Among few pictures, it would blow up just what tells two copies apart.
    shrinkage = max(SHRINKAGE, len(axes) / (len(axes) + len(sample)))
    scaled = axes / np.sqrt((1 - shrinkage) * relative + shrinkage)
    return _at_length_one(centred @ scaled.astype(np.float32))


def nearest(descriptors: Floats, rows: Indices, least: float) -> Iterator[tuple[int, list[int]]]:
    """Yield rows with their neighbours among these rows, nearest first, down to a cosine."""
    found: dict[int, dict[int, float]] = defaultdict(dict)  # a row may be in several blocks
    for block in heartbeat.over(_blocks(descriptors, rows)):
        distances = -descriptors[block] @ descriptors[block].T
        np.fill_diagonal(distances, np.inf)
        count = min(NEIGHBOURS, len(block) - 1)
        for row, of_row in zip(block.tolist(), distances, strict=True):
            near = np.argpartition(of_row, count)[:count]
            near = near[of_row[near] <= -least]
            found[row].update(zip(block[near].tolist(), of_row[near].tolist(), strict=True))
    for row, distance_to in found.items():
        yield row, sorted(distance_to, key=distance_to.__getitem__)[:NEIGHBOURS]


def _blocks(descriptors: Floats, rows: Indices) -> Iterator[Indices]:
    """Put each of many rows into the cells of its nearest centres, as an inverted file does."""
    if len(rows) <= BLOCK:
        yield rows
        return
    closeness = descriptors[rows] @ descriptors[rows[::CELL]].T
    cells = np.argpartition(-closeness, PROBES)[:, :PROBES]
    for cell in np.unique(cells):
        members = rows[(cells == cell).any(axis=1)]
        yield from np.array_split(members, 1 + len(members) // BLOCK)


def _at_length_one(vectors: Floats) -> Floats:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-9))
