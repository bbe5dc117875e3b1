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
from trainers.data.decoding import (
    DecodedImage,
    Layout,
    Shape,
    Unreadable,
    Wanted,
    choose_layout,
    decode,
)
from trainers.runtime.heartbeat import heartbeat
from trainers.runtime.progress import announced

DECODER_VERSION = 4  # raise it when the same files give other pixels
FILES_PER_TASK, MAX_THREADS = 32, 8


@dataclass(frozen=True)
class Decoded:
    """A row for every file. An unreadable one's is black."""

    store: Store
    layout: Layout
    shapes: Sequence[Sequence[int]]  # the originals'
    unreadable: dict[int, str]  # row → cause
    translucent: Sequence[int]  # rows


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


def read_images(files: Sequence[str], layout: Wanted, draft: bool) -> Decoded:
    """In a given layout, or in one that suits the files and this image size."""
    index = cache_folder() / f"{_signature(files, layout, draft)}.json"
    with building(index) as is_ours:
        if is_ours:
            if not isinstance(layout, Layout):
                layout = choose_layout(files, layout)
            _build(index, files, layout, draft)
            return _mapped(index, files)
    try:
        return _mapped(index, files)
    except (OSError, ValueError, KeyError, TypeError):  # as a disk cleaner or a crash leaves it
        index.unlink(missing_ok=True)
        return read_images(files, layout, draft)


def _mapped(index: Path, files: Sequence[str]) -> Decoded:
    saved = json.loads(index.read_bytes())
    layout = Layout(tuple(saved["shape"]), saved["crop_side"])
    pixels = np.memmap(index.with_suffix(".pixels"), np.uint8, "r")
    heights, widths = np.array(saved["shapes"], float).T
    store = Store(np.asarray(pixels).reshape(len(files), *layout.shape, 3), widths / heights, files)
    unreadable = dict(saved["unreadable"])
    return Decoded(store, layout, saved["shapes"], unreadable, saved.get("translucent", []))


def _signature(files: Sequence[str], layout: Wanted, draft: bool) -> str:
    digest = hashlib.sha256(repr((DECODER_VERSION, layout, draft)).encode())
    for file in heartbeat.over(files):
        digest.update(os.fsencode(file))
        with suppress(OSError):  # decoding reports it
            # ctime, unlike mtime, also changes when two files swap names or a copy keeps its date.
            stat = os.stat(file)  # noqa: PTH116 (Path would double a second load's time)
            digest.update(b" %d %d\n" % (stat.st_size, stat.st_ctime_ns))
    return digest.hexdigest()[:32]


def _build(index: Path, files: Sequence[str], layout: Layout, draft: bool) -> None:
    """The index is written last, so an interrupted build is simply done again."""
    unreadable: dict[int, str] = {}

    def decode_some(start: int) -> list[DecodedImage]:
        decoded = []
        for row, file in enumerate(files[start : start + FILES_PER_TASK], start):
            try:
                decoded.append(decode(file, layout.shape, draft))
            except Unreadable as cause:
                unreadable[row] = str(cause)
                decoded.append(DecodedImage(np.zeros((*layout.shape, 3), np.uint8), layout.shape))
        return decoded

    shapes: list[Shape] = []
    translucent: list[int] = []
    partial, threads = index.with_suffix(".partial"), min(MAX_THREADS, os.cpu_count() or 1)
    with ThreadPoolExecutor(threads) as pool, partial.open("wb") as raw:
        try:
            tasks = pool.map(decode_some, range(0, len(files), FILES_PER_TASK))
            decoded = (image for task in tasks for image in task)
            for row, image in enumerate(announced(decoded, len(files), "Decoded {} of {} images.")):
                raw.write(image.pixels.tobytes())
                shapes.append(image.shape)
                translucent += [row] if image.is_translucent else []
        finally:
            pool.shutdown(cancel_futures=True)
    partial.replace(index.with_suffix(".pixels"))
    saved = vars(layout) | {"shapes": shapes, "unreadable": sorted(unreadable.items())}
    partial.write_text(json.dumps(saved | {"translucent": translucent}))
    partial.replace(index)
