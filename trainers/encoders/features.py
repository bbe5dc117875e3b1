"""A frozen backbone's features, computed once for each image and then read from the cache."""

import hashlib
import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from trainers.data.dataset import Images, Indices
from trainers.data.shelves import FEATURES

EXTRACTOR_VERSION = 4  # raise it when the same images, weights and view would give other features
BATCH = 32
# torch takes other algorithms for fewer images, whose last digits differ. So a batch is filled with
# repeats to a multiple of this, and a feature does not depend on what else the cache lacked.
LEAST_BATCH = 16
Features = NDArray[np.float32]


@dataclass(frozen=True)
class FeatureCache:
    """Keeps each image's features under its pixels and its proportions."""

    key: str  # all that decides a feature besides its image
    width: int
    extract: Callable[[Images], Features]
    untimed: Callable[[], AbstractContextManager[None]] = nullcontext
    held: dict[bytes, bytes] = field(default_factory=dict)  # what this process has read already
    timing_batch: int = BATCH  # so many images show what each one costs

    def read(self, images: Images) -> Features:
        """Return the images' features. Processes that lack the same ones share the work."""
        keys = self._keys(images)
        index_of = {key: index for index, key in enumerate(keys) if key not in self.held}

        def compute(some: list[bytes]) -> dict[bytes, bytes]:
            indices = [index_of[key] for key in some]
            filled = LEAST_BATCH * math.ceil(len(indices) / LEAST_BATCH)
            batch = images.take(np.resize(indices, filled))
            features = self.extract(batch).astype(np.float32)
            return {key: row.tobytes() for key, row in zip(some, features, strict=False)}

        if index_of:
            with self.untimed():
                message = "Computed features for {} of {} images."
                self.held.update(FEATURES.fill(index_of, compute, BATCH, message))
        table = bytearray().join(self.held[key] for key in keys)
        return np.frombuffer(table, np.float32).reshape(len(images), self.width)

    def missing(self, images: Images) -> Indices:
        """Return the rows of the images' store that `read` would have to compute."""
        keys = self._keys(images)
        self.held.update(FEATURES.get([key for key in keys if key not in self.held]))
        return np.unique(images.rows[[key not in self.held for key in keys]])

    def _keys(self, images: Images) -> list[bytes]:
        extractor = hashlib.sha256(f"{EXTRACTOR_VERSION} {self.key} {images.shape}".encode())
        prefix, pairs = extractor.digest(), zip(images.keys, images.aspects, strict=True)
        return [prefix + pixels + aspect.tobytes() for pixels, aspect in pairs]


@dataclass(frozen=True)
class FrozenFeatures:
    """What a frozen encoder gives for images, from the cache of each of its backbones."""

    caches: Sequence[FeatureCache]

    def read(self, images: Images, patches: bool) -> Features:
        """Return the plain features, after the maxima over patches if those are wanted."""
        halves = [np.hsplit(cache.read(images), 2) for cache in self.caches]
        peaks, plain = zip(*halves, strict=True)
        side_by_side: Features = np.hstack([*peaks, *plain] if patches else plain)
        side_by_side /= math.sqrt(len(self.caches))  # as long as one backbone's
        return side_by_side
