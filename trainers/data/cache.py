"""Image files to one uint8 array on disk, decoded once and mapped from then on."""

import hashlib
import json
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout
from platformdirs import user_cache_path

from spaces.errors import InputError
from trainers.data.dataset import Store
from trainers.data.decoding import Layout, Shape, Unreadable, Wanted, choose_layout, decode
from trainers.engine.heartbeat import heartbeat
from trainers.engine.progress import announced

DECODER_VERSION = 2  # raise it when the same files would decode to other pixels
FILES_PER_TASK, MAX_THREADS = 32, 8


@dataclass(frozen=True)
class Decoded:
    """A row for every file. An unreadable one's is black."""

    store: Store
    layout: Layout
    shapes: Sequence[Sequence[int]]  # the originals'
    unreadable: dict[int, str]  # row → cause


def cache_folder() -> Path:
    return Path(os.environ.get("SEARCH_CACHE") or user_cache_path("fscil-search")).expanduser()


def cached_weights(fingerprint: str) -> Path:
    return cache_folder() / "weights" / f"{fingerprint}.safetensors"


@contextmanager
def building(target: Path) -> Iterator[bool]:
    """Whether `target` is for this process to make. Racing ones wait, and find it made."""
    if target.exists():
        yield False
        return
    lock = FileLock(f"{target}.lock")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        while not lock.is_locked:
            heartbeat.beat()
            with suppress(Timeout):
                lock.acquire(timeout=1)
        yield not target.exists()
    except OSError as error:
        raise InputError(
            f"Cannot write to {target.parent}: {error.strerror}. Set SEARCH_CACHE elsewhere."
        ) from None
    finally:
        lock.release()


def read_images(files: Sequence[str], layout: Wanted) -> Decoded:
    """In a given layout, or in one that suits the files and this image size."""
    index = cache_folder() / f"{_signature(files, layout)}.json"
    with building(index) as is_ours:
        if is_ours:
            _build(
                index, files, layout if isinstance(layout, Layout) else choose_layout(files, layout)
            )
    saved = json.loads(index.read_bytes())
    chosen, raw = Layout(tuple(saved["shape"]), saved["crop_side"]), index.with_suffix(".pixels")
    shape = (len(files), *chosen.shape, 3)
    if not raw.exists() or raw.stat().st_size != np.prod(shape):  # as a disk cleaner leaves it
        index.unlink(missing_ok=True)
        return read_images(files, layout)
    heights, widths = np.array(saved["shapes"], float).T
    store = Store(np.asarray(np.memmap(raw, np.uint8, "r", shape=shape)), widths / heights, files)
    return Decoded(store, chosen, saved["shapes"], dict(saved["unreadable"]))


def _signature(files: Sequence[str], layout: Wanted) -> str:
    digest = hashlib.sha256(repr((DECODER_VERSION, layout)).encode())
    for file in heartbeat.over(files):
        digest.update(os.fsencode(file))
        with suppress(OSError):  # decoding reports it
            # ctime, unlike mtime, also changes when two files swap names or a copy keeps its date.
            stat = os.stat(file)  # noqa: PTH116 (Path would double a second load's time)
            digest.update(b" %d %d\n" % (stat.st_size, stat.st_ctime_ns))
    return digest.hexdigest()[:32]


def _build(index: Path, files: Sequence[str], layout: Layout) -> None:
    """The index is written last, so an interrupted build is simply done again."""
    unreadable: dict[int, str] = {}

    def decode_some(start: int) -> list[tuple[bytes, Shape]]:
        decoded = []
        for row, file in enumerate(files[start : start + FILES_PER_TASK], start):
            try:
                pixels, shape = decode(file, layout.shape)
            except Unreadable as cause:
                unreadable[row] = str(cause)
                pixels, shape = np.zeros((*layout.shape, 3), np.uint8), layout.shape
            decoded.append((pixels.tobytes(), shape))
        return decoded

    shapes: list[Shape] = []
    partial, threads = index.with_suffix(".partial"), min(MAX_THREADS, os.cpu_count() or 1)
    with ThreadPoolExecutor(threads) as pool, partial.open("wb") as raw:
        try:
            tasks = pool.map(decode_some, range(0, len(files), FILES_PER_TASK))
            decoded = (image for task in tasks for image in task)
            for pixels, shape in announced(decoded, len(files), "Decoded {} of {} images."):
                raw.write(pixels)
                shapes.append(shape)
        finally:
            pool.shutdown(cancel_futures=True)
    partial.replace(index.with_suffix(".pixels"))
    saved = vars(layout) | {"shapes": shapes, "unreadable": sorted(unreadable.items())}
    partial.write_text(json.dumps(saved))
    partial.replace(index)
