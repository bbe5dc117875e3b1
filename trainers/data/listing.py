"""Find the image files in folders as people have them."""

import os
from collections.abc import Iterator
from pathlib import Path

from trainers.data.findings import Findings, Part
from trainers.engine.heartbeat import heartbeat

IMAGE_SUFFIXES = (".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp")
UNSUPPORTED_SUFFIXES = (".avif", ".dcm", ".gif", ".heic", ".heif", ".jfif", ".jpe", ".jxl", ".ppm")
# Network drives keep thumbnails of every photo, and deleted ones, in such folders.
HIDDEN = (".", "__MACOSX", "@eaDir", "@__thumb", "@Recycle", "#recycle", "$RECYCLE.BIN")


def subfolders(folder: Path, findings: Findings) -> list[str]:
    """Their names. Beside them, an image has no class."""
    names = []
    for entry in _visible(str(folder), findings):
        if entry.is_dir():
            names.append(entry.name)
        elif not entry.is_file():
            findings.warn("dead link", entry.path, f"{entry.path} is a link to nothing: left out.")
        elif entry.name.lower().endswith(IMAGE_SUFFIXES):
            findings.warn("no class", entry.path, f"{entry.path} is in no class folder: left out.")
        else:
            findings.skipped["other files"] += 1
    return names


def images_in(
    folder: str, findings: Findings, part: Part = "train", above: frozenset[str] = frozenset()
) -> Iterator[str]:
    """Through nested folders and links, in the order of their paths."""
    if (real := os.path.realpath(folder)) in above:  # a link back up
        return
    for entry in heartbeat.over(_visible(folder, findings)):
        name = entry.name.lower()
        if entry.is_dir():
            yield from images_in(entry.path, findings, part, above | {real})
        elif name.endswith(IMAGE_SUFFIXES):
            yield entry.path
        elif name.endswith(UNSUPPORTED_SUFFIXES) or "." not in name:
            message = f"{entry.path} is left out. If it is an image, save it as .png or .jpg."
            findings.warn("unsupported format", entry.path, message, part)
        else:
            findings.skipped["other files"] += 1


def as_text(name: str) -> str:
    """A file's name need not be UTF-8, as after unpacking an old Windows archive. JSON must be."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")


def file_name(path: str) -> str:
    return path.rpartition("/")[2]


def _visible(folder: str, findings: Findings) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as listing:
        entries = sorted(listing, key=lambda entry: entry.name)
    visible = [entry for entry in entries if not entry.name.startswith(HIDDEN)]
    findings.skipped["hidden files and folders"] += len(entries) - len(visible)
    return visible
