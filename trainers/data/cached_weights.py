"""Pretrained weights in the cache. A file's name is its hash, and is checked on reading."""

import hashlib
from contextlib import suppress
from pathlib import Path

from spaces.errors import InputError
from trainers.data.cache_folder import building, cache_folder, files_of, limit_of, write_private

_in_use: set[Path] = set()  # by this process, which needs them however small the cache is


def keep_weights(packed: bytes) -> str:
    """Return their fingerprint."""
    fingerprint = hashlib.sha256(packed).hexdigest()[:16]
    file = _file_of(fingerprint)
    _in_use.add(file)
    if file.exists() and not _is_sound(file):
        file.unlink(missing_ok=True)
    with building(file) as is_ours:
        if is_ours:
            _make_room(file.parent, len(packed))
            write_private(file.with_suffix(".partial"), packed)
            file.with_suffix(".partial").replace(file)
    return fingerprint


def cached_weights(fingerprint: str) -> Path:
    file = _file_of(fingerprint)
    if not _is_sound(file):
        raise InputError(
            f"The pretrained weights {file} are missing or damaged. Repeat the command that "
            "started this training: it stores them again."
        )
    return file


def _file_of(fingerprint: str) -> Path:
    return cache_folder() / "weights" / f"{fingerprint}.safetensors"


def _is_sound(file: Path) -> bool:
    with suppress(OSError), file.open("rb") as opened:
        with suppress(OSError):
            file.touch()  # as recently used
        return hashlib.file_digest(opened, "sha256").hexdigest().startswith(file.stem)
    return False


def _make_room(folder: Path, needed: int) -> None:
    """Drop the least recently used."""
    with suppress(FileNotFoundError):  # another process is at it too
        stats = {file: file.stat() for file in files_of(folder)}
        excess = needed + sum(stat.st_size for stat in stats.values()) - limit_of(folder.name)
        for file in sorted(stats.keys() - _in_use, key=lambda file: stats[file].st_mtime_ns):
            if excess > 0:
                file.unlink()
                excess -= stats[file].st_size
