"""The second file of a fit's model, which stays with its owner. It holds the `KnownImages`."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path

import safetensors
import safetensors.numpy

from spaces.errors import InputError
from trainers.model.known import KnownImages

SUFFIX, METADATA_KEY = ".private", "fscil-search-private"
SHOWN_DIGITS, LONGEST_STEM = 8, 50  # even of four bytes a letter, a file system takes the name


def private_names(model_file: Path, model_bytes: bytes) -> Iterator[Path]:
    """Yield the name for a model's private file, and then others in case it is taken."""
    digits = hashlib.sha256(model_bytes).hexdigest()[:SHOWN_DIGITS]
    for number in count(1):
        stem = model_file.stem[:LONGEST_STEM] + (f"-{number}" if number > 1 else "")
        yield model_file.with_name(f"{stem}.{digits}{SUFFIX}")


def private_bytes(known: KnownImages, model_bytes: bytes) -> bytes:
    checksums = {"model": hashlib.sha256(model_bytes).hexdigest(), "images": _checksum(known)}
    return safetensors.numpy.save(known.arrays(), {METADATA_KEY: json.dumps(checksums)})


def read_private(model_file: Path) -> KnownImages:
    """Find a model's private file by its content, so that either file may have been renamed."""
    with model_file.open("rb") as opened:
        checksum = hashlib.file_digest(opened, "sha256").hexdigest()
    ending, fault = f".{checksum[:SHOWN_DIGITS]}{SUFFIX}", None
    for folder in (model_file.parent, model_file.resolve().parent, Path()):
        for file in sorted(filter(os.path.isfile, folder.glob(f"*{SUFFIX}"))):
            if known := _read_if_of(checksum, file):
                return known
            if file.name.endswith(ending):
                state = "is damaged" if os.access(file, os.R_OK) else "is only for its owner"
                fault = f"{file} {state}"
    raise InputError(
        f"To learn, {model_file} needs the private file that was written with it, and "
        f"{fault or f'there is no *{ending} beside it'}. Put a sound copy there, or run "
        "`search fit` on all images."
    )


def _read_if_of(model_checksum: str, file: Path) -> KnownImages | None:
    faults = (OSError, safetensors.SafetensorError, KeyError, TypeError, ValueError)
    with suppress(*faults), safetensors.safe_open(file, "np") as opened:
        checksums = json.loads(opened.metadata()[METADATA_KEY])
        if checksums["model"] == model_checksum:
            known = KnownImages(**safetensors.numpy.load_file(file))
            return known if _checksum(known) == checksums["images"] else None
    return None


def _checksum(known: KnownImages) -> str:
    return hashlib.sha256(safetensors.numpy.save(known.arrays())).hexdigest()
