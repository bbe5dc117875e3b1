import hashlib
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from spaces.settings import Params
from spaces.shared import SharedSettings
from trainers.data.findings import Findings
from trainers.data.shelves import NOTES
from trainers.runtime.heartbeat import heartbeat

Indices = NDArray[np.int64]
Pixels = NDArray[np.uint8]  # [image, row, column, RGB]
CHUNK_BYTES = 2**24


def rows_by_value(values: Indices) -> list[Indices]:
    """Return the rows that have each value, such as each label, with the least value first."""
    order = np.argsort(values, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(values[order])) + 1)


def shared_groups(groups: Indices) -> list[int]:
    """Number some images' groups from 0, or return nothing if no two images share one."""
    distinct, numbers = np.unique(groups, return_inverse=True)
    return numbers.tolist() if len(distinct) < len(groups) else []


class PixelRows(Protocol):
    """An array of pixels, or what reads like one."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __len__(self) -> int: ...

    def __getitem__(self, rows: Indices, /) -> Pixels: ...


@dataclass(frozen=True)
class Store:
    """Decoded images of one shape, usually read from the cache as they are needed."""

    pixels: PixelRows
    aspects: NDArray[np.float64] | None = None  # each original's width / height; None is as stored
    files: Sequence[str] = ()
    hashes: Sequence[bytes] = ()  # the `keys`, where they are known without reading the pixels
    groups: Indices | None = None  # equal for images of one scene; None if that was not asked

    @cached_property
    def keys(self) -> Sequence[bytes]:
        """Return the SHA-256 of each row's pixels."""
        chunks = () if self.hashes else self._whole.chunks()
        images = (image.tobytes() for chunk in chunks for image in chunk)
        return self.hashes or [hashlib.sha256(image).digest() for image in images]

    @cached_property
    def fingerprint(self) -> str:
        return hashlib.sha256(b"".join(self.keys) + self._whole.aspects.tobytes()).hexdigest()

    @property
    def _whole(self) -> "Images":
        rows = np.arange(len(self.pixels))
        return Images(self, rows, rows)


@dataclass(frozen=True)
class Images:
    """Some rows of a store, with labels. Choosing among them copies no pixels."""

    store: Store
    rows: Indices
    labels: Indices

    @classmethod
    def of(cls, pixels: Pixels, labels: Indices) -> "Images":
        return cls(Store(pixels), np.arange(len(labels)), labels)

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def shape(self) -> tuple[int, int]:
        return self.store.pixels.shape[1], self.store.pixels.shape[2]

    @property
    def nbytes(self) -> int:
        return len(self) * 3 * self.shape[0] * self.shape[1]

    @property
    def pixels(self) -> Pixels:
        """A copy in memory."""
        return self.store.pixels[self.rows]

    @property
    def aspects(self) -> NDArray[np.float64]:
        if self.store.aspects is None:
            return np.full(len(self), self.shape[1] / self.shape[0])
        return self.store.aspects[self.rows]

    @property
    def keys(self) -> list[bytes]:
        """Return a hash of each image's pixels."""
        return [self.store.keys[row] for row in self.rows.tolist()]

    @property
    def groups(self) -> Indices:
        return self.rows if self.store.groups is None else self.store.groups[self.rows]

    def name(self, index: int) -> str:
        row = self.rows[index]
        return self.store.files[row] if self.store.files else f"image {row}"

    def chunks(self) -> Iterator[Pixels]:
        for rows in heartbeat.over(np.array_split(self.rows, 1 + self.nbytes // CHUNK_BYTES)):
            yield self.store.pixels[rows]

    def take(self, chosen: Indices | NDArray[np.bool_]) -> "Images":
        return Images(self.store, self.rows[chosen], self.labels[chosen])

    def copied(self) -> "Images":
        """In a store of their own, from which no other image can be reached."""
        return Images(Store(self.pixels, self.aspects), np.arange(len(self)), self.labels)

    def labelled(self, labels: Indices) -> "Images":
        return replace(self, labels=labels)

    def fingerprint(self) -> str:
        """Hash all pixels and labels. For images from files, the cache remembers the answer."""
        if not self.store.hashes:
            return self._hash_pixels()
        key = b"".join([b"fingerprint %d %d " % self.shape, *self.keys, self.labels.tobytes()])
        return NOTES.get_or_compute(key, lambda: self._hash_pixels().encode()).decode()

    def _hash_pixels(self) -> str:
        digest = hashlib.sha256(str((len(self), *self.shape, 3)).encode())
        for chunk in self.chunks():
            digest.update(chunk.tobytes())
        digest.update(self.labels.tobytes())
        return digest.hexdigest()[:16]

    def __add__(self, more: "Images") -> "Images":
        labels = np.concatenate([self.labels, more.labels])
        if more.store is self.store:
            return Images(self.store, np.concatenate([self.rows, more.rows]), labels)
        pixels = np.concatenate([self.pixels, more.pixels])
        has_groups = self.store.groups is not None and more.store.groups is not None
        groups = np.concatenate([self.groups, more.groups]) if has_groups else None
        store = Store(pixels, np.concatenate([self.aspects, more.aspects]), groups=groups)
        return Images(store, np.arange(len(labels)), labels)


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
    published: Mapping[str, Params] = field(default_factory=dict)  # defaults, by method
    findings: Findings = field(default_factory=Findings)
    # Lists a user's files for a study to keep to, with the test images or without.
    manifest: Callable[[bool], bytes | None] = lambda with_test: None

    @cached_property
    def fingerprint(self) -> str:
        layout = json.dumps([self.class_names, self.task_sizes, self.train.fingerprint()])
        digest = hashlib.sha256(layout.encode() + self.listed.tobytes())
        digest.update(np.array(shared_groups(self.train.groups), np.int64).tobytes())
        return digest.hexdigest()[:16]

    def test_fingerprint(self) -> str:
        """Cover the test images' groups too, since those decide how wide an interval is."""
        test = self.read_test()
        if not (groups := shared_groups(test.groups)):
            return test.fingerprint()
        return hashlib.sha256(json.dumps([test.fingerprint(), groups]).encode()).hexdigest()[:16]
