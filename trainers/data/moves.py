"""Where this machine has the images of studies that were started before they were moved."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from trainers.data.cache_folder import MOVED, building, cache_folder, write_private


def remember_move(old: str, new: str) -> None:
    (file := _forwarding(old)).unlink(missing_ok=True)
    with building(file):
        write_private(file, os.fsencode(new))


def moved_place(place: str) -> str:
    """Return where the images went, or else this place."""
    for above in [Path(place), *Path(place).parents]:
        with suppress(OSError):
            moved = os.fsdecode(_forwarding(str(above)).read_bytes())
            return str(moved / Path(place).relative_to(above))
    return place


def _forwarding(place: str) -> Path:
    return cache_folder() / MOVED / hashlib.sha256(os.fsencode(place)).hexdigest()[:32]
