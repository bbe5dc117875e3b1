"""The cache's folders of unpacked archives. One stays while any process that opened it runs."""

import fcntl
import hashlib
import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import IO

from trainers.data.cache_folder import ARCHIVES, cache_folder, private_folder, unusable

UNUSED_SHARE = 0.25  # of the cache's limit, on top of it

_in_use: dict[Path, IO[str]] = {}  # the locks that this process holds


def reserved_folder(archive: Path, name: str) -> Path:
    """Return the place to unpack it, which nobody drops from now on."""
    # Many are called archive.zip.
    key = hashlib.sha256(os.fsencode(archive.resolve() / name)).hexdigest()[:16]
    lock = cache_folder() / ARCHIVES / f"{key}.use"
    try:
        private_folder(ARCHIVES)
        if lock not in _in_use:
            _in_use[lock] = lock.open("a+")
            fcntl.flock(_in_use[lock], fcntl.LOCK_SH)  # filelock has no shared locks
        lock.touch()  # as recently used
    except OSError as error:
        raise unusable(lock.parent, error) from None
    return lock.with_suffix("") / archive.name


def drop_unused(keep_bytes: int) -> None:
    """Of those that no process uses, keep only the most recent ones that fit into `keep_bytes`."""
    locks = (cache_folder() / ARCHIVES).glob("[0-9a-f]" * 16 + ".use")
    for lock in sorted(locks, key=lambda lock: -lock.stat().st_mtime_ns):
        folder, dropped = lock.with_suffix(""), lock.with_suffix(".dropped")
        with suppress(BlockingIOError, FileNotFoundError), lock.open("a+") as held:
            fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(dropped, ignore_errors=True)
            keep_bytes -= sum(file.lstat().st_size for file in folder.rglob("*"))
            if keep_bytes <= 0:
                shutil.rmtree(folder.rename(dropped))  # so that a kill leaves no half of it
