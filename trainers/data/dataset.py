import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from spaces.shared import SharedSettings

Indices = NDArray[np.int64]
Pixels = NDArray[np.uint8]  # [image, row, column, RGB]


@dataclass(frozen=True)
class Images:
    pixels: Pixels
    labels: Indices

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, chosen: Indices | NDArray[np.bool_]) -> "Images":
        return Images(self.pixels[chosen], self.labels[chosen])

    def fingerprint(self) -> str:
        digest = hashlib.sha256(str(self.pixels.shape).encode())
        for array in (self.pixels, self.labels):
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()[:16]

    def __add__(self, more: "Images") -> "Images":
        pixels = np.concatenate([self.pixels, more.pixels])
        return Images(pixels, np.concatenate([self.labels, more.labels]))


@dataclass(frozen=True)
class Dataset:
    """Classes are numbered in order of arrival, so each task is a run of labels."""

    class_names: tuple[str, ...]
    task_sizes: tuple[int, ...]  # classes in the base session, then in each later one
    train: Images
    listed: NDArray[np.bool_]  # which training images the sessions use; the rest are spare
    read_test: Callable[[], Images]  # a function, so that a trial never opens a test image
    defaults: Mapping[str, object]  # of an Experiment
    shared: SharedSettings = field(default_factory=SharedSettings)

    @cached_property
    def fingerprint(self) -> str:
        layout = json.dumps([self.class_names, self.task_sizes, self.train.fingerprint()])
        digest = hashlib.sha256(layout.encode() + self.listed.tobytes())
        return digest.hexdigest()[:16]
