"""Bytes under keys, in bounded parts of the cache. What is missing or damaged is computed again."""

import errno
import fcntl
import hashlib
import os
import sqlite3
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from threading import RLock
from typing import Any, BinaryIO, TypeVar

import diskcache
import xxhash
from diskcache.core import DBNAME, MODE_BINARY, MODE_RAW

from trainers.data.cache_folder import (
    PRIVATE_FILE,
    SHARES,
    cache_folder,
    empty,
    limit_of,
    private_folder,
    unusable,
    write_private,
)
from trainers.runtime.heartbeat import heartbeat
from trainers.runtime.progress import announced

T = TypeVar("T")
Compute = Callable[[list[bytes]], Mapping[bytes, bytes]]  # it may leave keys out

INLINE_BYTES = 2**15  # a larger value has a file of its own
CHECKSUM_BYTES = 8
KEYS_AT_ONCE = 1000  # other processes wait meanwhile
ATTEMPTS = 3
POLL_SECONDS = 0.05
SETTINGS = {
    "eviction_policy": "least-recently-used",
    "cull_limit": 0,  # we cull after a whole batch
    # No mapped memory, which network drives do not share and a full disk answers with SIGBUS.
    "sqlite_journal_mode": "truncate",
    "sqlite_mmap_size": 0,
    "sqlite_cache_size": 500,  # pages
    "sqlite_synchronous": 0,  # the checksums catch what a power cut leaves
}
# SQLite's errors that are the machine's. Any other means a damaged database.
ERRNOS = {
    sqlite3.SQLITE_FULL: errno.ENOSPC,
    sqlite3.SQLITE_IOERR: errno.EIO,
    sqlite3.SQLITE_BUSY: errno.EBUSY,
    sqlite3.SQLITE_CANTOPEN: errno.EACCES,
}


@dataclass(frozen=True)
class Shelf:
    """A key is any bytes that say all that decides its value."""

    part: str
    one_thread: AbstractContextManager[object] = field(default_factory=RLock)

    def get(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        """Return those values that are there and sound."""
        folder, found = cache_folder() / self.part, {}
        if not os.path.exists(folder):  # noqa: PTH110 (never raises)
            return {}
        for start in range(0, len(keys), KEYS_AT_ONCE):
            names = {_name_of(key): key for key in keys[start : start + KEYS_AT_ONCE]}
            for name, stored in self._on_store(_fetch, names).items():
                if stored is _Raw.IN_FILE:  # read only now, so that nobody waits for it
                    with suppress(OSError):
                        stored = (folder / _file_of(name)).read_bytes()
                if isinstance(stored, bytes):
                    value = stored[CHECKSUM_BYTES:]
                    if stored[:CHECKSUM_BYTES] == _checksum(name, value):
                        found[names[name]] = value
        return found

    def put(self, values: Mapping[bytes, bytes]) -> None:
        if values:
            self._on_store(_write, {_name_of(key): value for key, value in values.items()})

    def get_or_compute(self, key: bytes, compute: Callable[[], bytes]) -> bytes:
        found = self.get([key])
        if not found:
            found = {key: compute()}
            self.put(found)
        return found[key]

    def fill(
        self, keys: Iterable[bytes], compute: Compute, batch_size: int, message: str
    ) -> dict[bytes, bytes]:
        """Get or compute many values. Processes that lack the same ones share the work."""
        wanted, found = list(dict.fromkeys(keys)), dict[bytes, bytes]()
        for start in heartbeat.over(range(0, len(wanted), KEYS_AT_ONCE)):
            found |= self.get(wanted[start : start + KEYS_AT_ONCE])
        missing = [key for key in wanted if key not in found]
        settled = self._share_out(deque(missing), compute, batch_size)
        for key, value in announced(settled, len(missing), message):
            if value is not None:
                found[key] = value
        return found

    def _share_out(
        self, queue: deque[bytes], compute: Compute, batch_size: int
    ) -> Iterator[tuple[bytes, bytes | None]]:
        """Yield each key with its value, whichever process has computed it."""
        while queue:
            ours: list[bytes] = []
            settled: dict[bytes, bytes | None] = {}
            # A lock on a file keeps out other processes, but not our own threads.
            with self.one_thread, self._lock_file() as locks:
                while claimed := _claim(locks, queue, batch_size - len(ours)):
                    settled |= dict.fromkeys(claimed) | self.get(claimed)
                    ours += [key for key in claimed if settled[key] is None]
                computed = compute(ours) if ours else {}
                self.put(computed)
            yield from (settled | dict(computed)).items()
            if not settled:  # others are working on all that is left
                heartbeat.beat()
                time.sleep(POLL_SECONDS)

    def _lock_file(self) -> BinaryIO:
        try:
            file = private_folder(self.part) / "work.lock"
            return os.fdopen(os.open(file, os.O_RDWR | os.O_CREAT, PRIVATE_FILE), "r+b")
        except OSError as error:
            raise unusable(cache_folder() / self.part, error) from None

    def _on_store(self, work: Callable[[diskcache.Cache, Any], T], entries: object) -> T:
        """Try again on a new connection, and then, if the store is damaged, on an empty one."""
        folder, limit = cache_folder() / self.part, limit_of(self.part)
        handled = sys.exception()  # by our caller, and so no cause of ours
        for attempt in range(ATTEMPTS):
            try:
                return work(_opened(folder, limit, self._inode(folder / DBNAME)), entries)
            except MemoryError:
                raise
            except Exception as error:  # damaged settings raise all kinds
                _opened.cache_clear()
                failure, fault = error, _fault_of_machine(error, handled)
                if attempt and not fault:
                    with suppress(OSError):
                        empty(folder)
        raise unusable(folder, fault or OSError(None, str(failure)))

    def _inode(self, database: Path) -> int:
        """Tell a database from the one that was there before someone cleared the cache."""
        if not database.exists():
            private_folder(self.part)
            database.touch(PRIVATE_FILE)
        return database.stat().st_ino


PIXELS, FEATURES, NOTES = Shelf("pixels"), Shelf("features"), Shelf("notes")


class _Raw(diskcache.Disk):  # type: ignore[misc]
    """Never unpickles, and never follows a path that the database holds out of its folder."""

    IN_FILE = object()

    def store(self, value: bytes, read: bool, key: bytes) -> tuple[object, ...]:
        if len(value) < INLINE_BYTES:
            return 0, MODE_RAW, None, value
        # Named by its key, so that a rerun replaces what an interrupted write has left.
        write_private(Path(self._directory, _file_of(key)), value)
        return len(value), MODE_BINARY, _file_of(key), None

    def fetch(self, mode: int, filename: str | None, value: object, read: bool) -> object:
        return self.IN_FILE if filename else value

    def remove(self, file_path: str) -> None:
        Path(self._directory, Path(file_path).name).with_suffix(".val").unlink(missing_ok=True)


@lru_cache(maxsize=len(SHARES))
def _opened(folder: Path, limit: int, inode: int) -> diskcache.Cache:
    store = diskcache.Cache(folder, disk=_Raw, size_limit=limit, **SETTINGS)
    store.cull()  # the limit may have been lowered
    return store


def _fetch(store: diskcache.Cache, names: Iterable[bytes]) -> dict[bytes, object]:
    with store.transact():
        return {name: store.get(name) for name in names}


def _write(store: diskcache.Cache, values: Mapping[bytes, bytes]) -> None:
    with store.transact():
        for name, value in values.items():
            store.delete(name)  # or `set` would remove the new file as the old one
            store.set(name, _checksum(name, value) + value)
    store.cull()


def _name_of(key: bytes) -> bytes:
    return hashlib.sha256(key).digest()[:16]


def _file_of(name: bytes) -> str:
    return f"{name.hex()}.val"


def _checksum(name: bytes, value: bytes) -> bytes:
    """Cover the name too, so that a value that turns up under another key counts as damaged."""
    return xxhash.xxh3_64_digest(value, seed=int.from_bytes(name[:8]))


def _claim(locks: BinaryIO, queue: deque[bytes], count: int) -> list[bytes]:
    """Take keys that nobody else holds. Each locks a byte, until the file or the process ends."""
    claimed: list[bytes] = []
    for _ in range(len(queue)):
        if len(claimed) == count:
            break
        key = queue.popleft()
        try:
            fcntl.lockf(locks, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, int.from_bytes(_name_of(key)[:7]))
        except (BlockingIOError, PermissionError):
            queue.append(key)
            continue
        except OSError:  # without locks, some work is merely done twice
            pass
        claimed.append(key)
    return claimed


def _fault_of_machine(error: BaseException | None, unrelated: object) -> OSError | None:
    """Look through the errors that led to it, since a failed rollback hides a full disk."""
    while error and error is not unrelated:
        if isinstance(error, OSError):
            return error
        code = ERRNOS.get(getattr(error, "sqlite_errorcode", 0) & 0xFF)
        if code == errno.EIO:  # SQLite has no word for a quota
            return OSError(code, f"{error}, as when a disk or a quota is full")
        if code:
            return OSError(code, os.strerror(code))
        error = error.__context__
    return None
