"""The files that a study started with, by class and group. It keeps to them, whatever is added."""

import json
import os
import zlib
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from spaces.errors import InputError
from trainers.data.contents import contents_of
from trainers.data.files import Files
from trainers.data.layouts import Found
from trainers.data.listing import as_text, file_name

HASH_BYTES = 6  # it only names a changed file: the fingerprint guards the pixels
RELABELLED = "relabelled"  # marks a manifest whose groups are to be completed. It is never stored
Entries = dict[str, dict[str, str]]  # class → path from the dataset → hash


def manifest_of(
    location: Path, found: Found, unreadable: Collection[str], with_test: bool
) -> bytes:
    start = _folder_of(location)

    def entries(classes: Files) -> Entries:
        hashes = hashes_of(classes)
        return {
            name: {os.path.relpath(file, start): hashes[file] for file in files}
            for name, files in classes.items()
        }

    test = entries(found.find_test()) if with_test and found.test_place else None
    listed = {"train": entries(found.train), "test": test, "has_test": bool(found.test_place)}
    groups = {os.path.relpath(file, start): group for file, group in found.groups.items()}
    skipped = [os.path.relpath(file, start) for file in unreadable]
    return _packed(listed | {"groups": groups, "unreadable": skipped})


def used_files(manifest: bytes) -> dict[str, list[tuple[str, str]]]:
    """Return each class's readable training files in the dataset's order, as (path, hash)."""
    listed = _unpacked(manifest)
    skipped = set(listed["unreadable"])
    return {
        as_text(name): [(p, files[p]) for p in sorted(files, key=file_name) if p not in skipped]
        for name, files in listed["train"].items()
    }


def relabelled(manifest: bytes, label_of: Mapping[str, str]) -> bytes:
    """Move the training files that have these hashes to other classes."""
    listed, classes = _unpacked(manifest), Entries()
    for name, files in listed["train"].items():
        for path, content in files.items():
            classes.setdefault(label_of.get(content, name), {})[path] = content
    return _packed(listed | {"train": classes, RELABELLED: True})


def as_listed(location: Path, found: Found, manifest: bytes) -> Found:
    """Return the manifest's files in place of those that were found now."""
    start, listed = _folder_of(location), _unpacked(manifest)
    groups = {os.path.normpath(f"{start}/{path}"): g for path, g in listed["groups"].items()}
    found = replace(found, train=_unchanged(start, listed["train"], "training"), groups=groups)
    found = replace(found, is_relabelled=RELABELLED in listed)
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
    now = hashes_of(paths)
    other = [file for files in classes.values() for file, was in files.items() if now[file] != was]
    if other:
        fate = "has changed" if Path(other[0]).exists() else "has been removed"
        more = f", and {len(other) - 1} more differ" if len(other) > 1 else ""
        raise InputError(
            f"The {part} images are not those that the study was started with: {other[0]} "
            f"{fate}{more}. Restore them, or start another study."
        )
    return paths


def hashes_of(classes: Files) -> dict[str, str]:
    files = [file for of_class in classes.values() for file in of_class]
    hashes = ((content or b"")[:HASH_BYTES].hex() for content in contents_of(files))
    return dict(zip(files, hashes, strict=True))


def _packed(listed: Mapping[str, Any]) -> bytes:
    return zlib.compress(json.dumps(listed).encode())


def _unpacked(manifest: bytes) -> dict[str, Any]:
    return dict(json.loads(zlib.decompress(manifest)))


def _folder_of(location: Path) -> Path:
    return location.parent if location.is_file() else location
