"""The cache's folder: where it is, how large it may grow, and which files in it are ours."""

import errno
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from filelock import FileLock, Timeout
from platformdirs import user_cache_path
from pydantic import ByteSize, TypeAdapter, ValidationError

from spaces.errors import InputError, MachineFault
from trainers.runtime.heartbeat import heartbeat

DEFAULT_BYTES, DEFAULT_DISK_SHARE = 20 * 10**9, 0.25  # whichever is less
# Each part has its own share, so that a pass over many photos does not push out their features.
SHARES = {"pixels": 0.65, "features": 0.2, "weights": 0.1, "notes": 0.05}
DATASETS, MOVED = "datasets", "moved"  # these cannot be computed again, and are never dropped
ARCHIVES = "archives"
PRIVATE_FOLDER, PRIVATE_FILE = 0o700, 0o600
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

_BY_KEY = r"cache\.db(-journal)?|[0-9a-f]{32}\.val"
OUR_FILES = dict.fromkeys(SHARES, _BY_KEY) | {"weights": r"[0-9a-f]{16}\.(safetensors|partial)"}
_WHOLE_FOLDER_PIXELS = r"[0-9a-f]{32}\.(pixels|partial|json\.lock)"
_WHOLE_FOLDER_FEATURES = r"[0-9a-f]{32}(\.lock|\.partial)?"


def cache_folder() -> Path:
    folder = os.environ.get("SEARCH_CACHE") or user_cache_path("fscil-search")
    return Path(folder).expanduser().absolute()


def size_limit() -> int:
    """Return the bytes that all parts may take together."""
    if given := os.environ.get("SEARCH_CACHE_SIZE"):
        return _in_bytes(given)
    folder = cache_folder()
    existing = next(place for place in (folder, *folder.parents) if os.path.exists(place))  # noqa: PTH110 (never raises)
    disk = shutil.disk_usage(existing).total  # some network drives say 0
    return min(DEFAULT_BYTES, int(DEFAULT_DISK_SHARE * disk)) or DEFAULT_BYTES


def limit_of(part: str) -> int:
    return int(SHARES[part] * size_limit())


@cache
def _in_bytes(size: str) -> int:
    with suppress(ValidationError):
        if size.strip()[-1:].isalpha():  # a bare 50 would be bytes, which nobody means
            return int(TypeAdapter(ByteSize).validate_python(size))
    raise InputError(f"SEARCH_CACHE_SIZE is {size!r}. Give a size with its unit, such as 50GB.")


def private_folder(part: str) -> Path:
    """Make the folder of a part, which only its owner can enter."""
    root = cache_folder()
    root.mkdir(PRIVATE_FOLDER, parents=True, exist_ok=True)
    take_over(root)
    (root / part).mkdir(PRIVATE_FOLDER, exist_ok=True)
    return root / part


@cache
def take_over(root: Path) -> None:
    """Remove the copies of whole folders that earlier releases left, and close what stays."""
    indexes = (root / f"{file.name[:32]}.json" for file in _named(root, _WHOLE_FOLDER_PIXELS))
    outdated = [*indexes, *_named(root, _WHOLE_FOLDER_PIXELS)]
    if outdated:  # or no earlier release has used this folder, and such names are someone else's
        outdated += _named(root / "features", _WHOLE_FOLDER_FEATURES)
    for file in outdated:
        with suppress(OSError):
            file.unlink()
    parts = [root / part for part in (*SHARES, DATASETS, MOVED, ARCHIVES)]
    is_only_ours = set(_named(root, ".*")) <= set(parts)  # SEARCH_CACHE may be /tmp
    for folder in [root, *parts] if is_only_ours else [root / part for part in SHARES]:
        with suppress(OSError):
            folder.chmod(PRIVATE_FOLDER)


def files_of(folder: Path) -> list[Path]:
    """List what we have stored in a part's folder. It may hold other people's files too."""
    return _named(folder, OUR_FILES[folder.name])


def bytes_in(part: str) -> int:
    folder, total = cache_folder() / part, 0
    for file in files_of(folder) if part in SHARES else folder.rglob("*"):
        with suppress(FileNotFoundError):  # another process has dropped it
            total += file.lstat().st_size
    return total


def empty(folder: Path) -> None:
    for file in files_of(folder):
        file.unlink(missing_ok=True)


def _named(folder: Path, pattern: str) -> list[Path]:
    with suppress(FileNotFoundError, NotADirectoryError):
        return [file for file in folder.iterdir() if re.fullmatch(pattern, file.name)]
    return []


def write_private(file: Path, content: bytes) -> None:
    """Leave the whole content or no file."""
    try:
        file.touch(PRIVATE_FILE)
        file.write_bytes(content)
    except BaseException:
        file.unlink(missing_ok=True)
        raise


def unusable(folder: Path, error: OSError) -> MachineFault:
    if error.errno in NO_ROOM:
        return MachineFault(
            f"The disk of the cache {folder} is full: {error.strerror}. Free some space, run "
            "`search cache clear`, lower SEARCH_CACHE_SIZE or set SEARCH_CACHE elsewhere."
        )
    return MachineFault(f"Cannot write to {folder}: {error.strerror}. Set SEARCH_CACHE elsewhere.")


@contextmanager
def building(target: Path) -> Iterator[bool]:
    """Whether `target` is for this process to make. Racing ones wait, and find it made."""
    if target.exists():
        yield False
        return
    lock = FileLock(f"{target}.lock", mode=PRIVATE_FILE)
    try:
        if target.is_relative_to(cache_folder()):
            private_folder(target.relative_to(cache_folder()).parts[0])
        target.parent.mkdir(parents=True, exist_ok=True)
        while not lock.is_locked:
            heartbeat.beat()
            with suppress(Timeout):
                lock.acquire(timeout=1)
        yield not target.exists()
    except OSError as error:
        raise unusable(target.parent, error) from None
    finally:
        lock.release()
