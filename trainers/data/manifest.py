"""The files that a study started with, by class and group. It keeps to them, whatever is added."""

import json
import os
import zlib
from dataclasses import replace
from pathlib import Path

from spaces.errors import InputError
from trainers.data.contents import contents_of
from trainers.data.files import Files
from trainers.data.layouts import Found

HASH_BYTES = 6  # it only names a changed file: the fingerprint guards the pixels
Entries = dict[str, dict[str, str]]  # class → path from the dataset → hash


def manifest_of(location: Path, found: Found, with_test: bool) -> bytes:
    start = _folder_of(location)

    def entries(classes: Files) -> Entries:
        hashes = _hashes(classes)
        return {
            name: {os.path.relpath(file, start): hashes[file] for file in files}
            for name, files in classes.items()
        }

    test = entries(found.find_test()) if with_test and found.test_place else None
    listed = {"train": entries(found.train), "test": test, "has_test": bool(found.test_place)}
    groups = {os.path.relpath(file, start): group for file, group in found.groups.items()}
    return zlib.compress(json.dumps(listed | {"groups": groups}).encode())


def as_listed(location: Path, found: Found, manifest: bytes) -> Found:
    """Return the manifest's files in place of those that were found now."""
    start, listed = _folder_of(location), json.loads(zlib.decompress(manifest))
    groups = {os.path.normpath(f"{start}/{path}"): g for path, g in listed["groups"].items()}
    found = replace(found, train=_unchanged(start, listed["train"], "training"), groups=groups)
    if not listed["has_test"]:
        return replace(found, find_test=dict, test_place=None)
    if listed["test"] is None:
        return found
    return replace(found, find_test=lambda: _unchanged(start, listed["test"], "test"))


def _unchanged(start: Path, entries: Entries, part: str) -> Files:
    classes = {
        name: {os.path.normpath(f"{start}/{path}"): was for path, was in files.items()}
        for name, files in entries.items()
    }
    paths = {name: list(files) for name, files in classes.items()}
    now = _hashes(paths)
    other = [file for files in classes.values() for file, was in files.items() if now[file] != was]
    if other:
        fate = "has changed" if Path(other[0]).exists() else "has been removed"
        more = f", and {len(other) - 1} more differ" if len(other) > 1 else ""
        raise InputError(
            f"The {part} images are not those that the study was started with: {other[0]} "
            f"{fate}{more}. Restore them, or start another study."
        )
    return paths


def _hashes(classes: Files) -> dict[str, str]:
    files = [file for of_class in classes.values() for file in of_class]
    hashes = ((content or b"")[:HASH_BYTES].hex() for content in contents_of(files))
    return dict(zip(files, hashes, strict=True))


def _folder_of(location: Path) -> Path:
    return location.parent if location.is_file() else location
