"""Files that commands write."""

import os
import tempfile
from pathlib import Path

from spaces.errors import InputError


def require_new(file: Path) -> None:
    """Refuse a file that exists or cannot be written, before any work is done for it."""
    if os.path.lexists(file):
        raise InputError(f"{file} exists. Remove it, or give another name.")
    try:
        tempfile.TemporaryFile(dir=file.parent).close()
    except OSError as error:
        raise InputError(f"Cannot write {file}: {error.strerror}.") from None


def write_whole(file: Path, content: bytes) -> None:
    aside = file.with_name(f"{file.name}.{os.getpid()}")
    try:
        aside.write_bytes(content)
        file.touch(exist_ok=False)
        aside.replace(file)
    except FileExistsError:
        raise InputError(f"{file} has appeared meanwhile, so this one is {aside}.") from None
    except OSError as error:
        aside.unlink(missing_ok=True)
        raise InputError(f"Cannot write {file}: {error.strerror}.") from None
