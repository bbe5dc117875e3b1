"""A frozen backbone's features, computed once a machine and mapped from the cache from then on."""

import fcntl
import hashlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from trainers.data.cache import building, cache_folder
from trainers.data.dataset import Images, Indices
from trainers.runtime.progress import announced

EXTRACTOR_VERSION = 2  # raise it when the same images, weights and view would give other features
BATCH = 32
Features = NDArray[np.float32]


@dataclass(frozen=True)
class FeatureCache:
    """One file for each store of images, with a row for each image and a flag once it is there."""

    key: str  # all that decides a feature besides its image
    width: int
    extract: Callable[[Images], Features]
    untimed: Callable[[], AbstractContextManager[None]] = nullcontext

    def read(self, images: Images) -> Features:
        """Return the images' features. Processes that lack the same ones share the work."""
        file, (table, is_there) = self._file(images), self._open(images)
        rows = np.unique(images.rows)
        batches = [
            b for b in np.split(rows, range(BATCH, len(rows), BATCH)) if not is_there[b].all()
        ]
        message = "Computed features for {} of {} batches of images."
        for waits in (False, True):  # first the batches that nobody else is working on
            for batch in announced(batches, len(batches), message):
                with self.untimed(), _locked(file, batch[0], waits) as is_ours:
                    missing = batch[~is_there[batch]]
                    if is_ours and len(missing):
                        table[missing] = self.extract(Images(images.store, missing, missing))
                        table.flush()  # before its flag, whenever the machine may stop
                        is_there[missing] = True
        return np.asarray(table[images.rows])

    def missing(self, images: Images) -> Indices:
        """Return the rows of the images' store that `read` would have to compute."""
        rows = np.unique(images.rows)
        return rows[~self._open(images)[1][rows]] if self._file(images).exists() else rows

    def _file(self, images: Images) -> Path:
        signature = f"{EXTRACTOR_VERSION} {self.key} {images.store.fingerprint}"
        return cache_folder() / "features" / hashlib.sha256(signature.encode()).hexdigest()[:32]

    def _open(self, images: Images) -> tuple[np.memmap, np.memmap]:
        file, count = self._file(images), len(images.store.pixels)
        flags_at = count * self.width * np.float32().nbytes
        with suppress(FileNotFoundError):
            if file.stat().st_size != flags_at + count:  # as a disk cleaner or a crash leaves it
                file.unlink()
        with building(file) as is_ours:
            if is_ours:
                with file.with_suffix(".partial").open("wb") as empty:
                    empty.truncate(flags_at + count)
                file.with_suffix(".partial").replace(file)
        table = np.memmap(file, np.float32, "r+", shape=(count, self.width))
        return table, np.memmap(file, bool, "r+", flags_at, (count,))


@contextmanager
def _locked(file: Path, row: int, waits: bool) -> Iterator[bool]:
    """Lock one byte of the file, until it is closed or this process dies."""
    with file.open("r+b") as opened:
        try:
            fcntl.lockf(opened, fcntl.LOCK_EX | (0 if waits else fcntl.LOCK_NB), 1, int(row))
        except (BlockingIOError, PermissionError):
            yield False
        else:
            yield True
