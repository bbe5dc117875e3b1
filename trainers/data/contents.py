"""What each file holds, as a hash. A file is read again only once it has been touched."""

import hashlib
import os
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

from spaces.errors import InputError
from trainers.data.decoding import Unreadable, blaming_the_file
from trainers.data.shelves import NOTES, Compute
from trainers.runtime.heartbeat import heartbeat

HASH_BYTES = 16
FILES_AT_ONCE, MAX_THREADS = 256, 8
CLOCK_TICK_NS = 2 * 10**9  # of the coarsest file systems


def content_of(file: str) -> bytes:
    with blaming_the_file(file), Path(file).open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").digest()[:HASH_BYTES]


def contents_of(files: Sequence[str]) -> list[bytes | None]:
    """Return each file's hash, or None if it cannot be opened."""
    stamps = [_stamp(file) for file in heartbeat.over(files)]
    file_of = dict(zip(stamps, files, strict=True))

    def read(stamp: bytes) -> bytes | None:
        with suppress(Unreadable):
            return content_of(file_of[stamp])
        return None

    return noted(stamps, lambda some: in_threads(read, some), FILES_AT_ONCE, "Read {} of {} files.")


def require_content(file: str, content: bytes | None) -> None:
    """Call it after reading, so that nothing is ever cached under another file's key."""
    if content_of(file) != content:
        raise InputError(f"{file} has changed while it was in use. Run the command again.")


def measuring(file_of: Mapping[bytes, str], measure: Callable[[str], bytes]) -> Compute:
    """Measure the readable files in threads. Each key ends in its file's content."""

    def measured(key: bytes) -> bytes | None:
        with suppress(Unreadable):
            found = measure(file_of[key])
            require_content(file_of[key], key[-HASH_BYTES:])
            return found
        return None

    return partial(in_threads, measured)


def noted(
    keys: Sequence[bytes], compute: Compute, batch_size: int, message: str
) -> list[bytes | None]:
    """Get or compute notes of equal length. The same list of keys then takes only one look-up."""
    of_all = b"all of " + hashlib.sha256(b"\0".join(keys)).digest()
    if table := NOTES.get([of_all]).get(of_all):
        length = len(table) // len(keys)
        return [table[start : start + length] for start in range(0, len(table), length)]
    found = NOTES.fill(keys, compute, batch_size, message)
    if all(key in found for key in keys):  # a failure is never remembered
        NOTES.put({of_all: b"".join(found[key] for key in keys)})
    return [found.get(key) for key in keys]


def in_threads(function: Callable[[bytes], bytes | None], keys: list[bytes]) -> dict[bytes, bytes]:
    """Return the function's results by key, without those that are None."""
    threads = min(MAX_THREADS, os.cpu_count() or 1)

    def share(thread: int) -> list[tuple[bytes, bytes | None]]:
        return [(key, function(key)) for key in keys[thread::threads]]

    with ThreadPoolExecutor(threads) as pool:
        shares = pool.map(share, range(threads))
        return {key: value for results in shares for key, value in results if value is not None}


def _stamp(file: str) -> bytes:
    """Return a key that changes whenever the file does."""
    now, state = time.time_ns(), b""
    with suppress(OSError):  # reading it reports that
        # ctime, unlike mtime, also changes when two files swap names or a copy keeps its date.
        stat = os.stat(file)  # noqa: PTH116 (Path would double a second load's time)
        if abs(now - stat.st_ctime_ns) > CLOCK_TICK_NS:  # or it could change within the same tick
            state = b"%d %d %d" % (stat.st_size, stat.st_ctime_ns, stat.st_ino)
    return b"content of %s %s" % (os.fsencode(file), state or b"at %d" % now)
