"""Find the image files in folders as people have them."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from trainers.data import limits
from trainers.data.decoding import is_photo
from trainers.data.findings import Findings, Part
from trainers.runtime.heartbeat import heartbeat

# A file with one of these must decode. Any other is an image if its first bytes say so.
IMAGE_SUFFIXES: tuple[str, ...] = (".avif", ".bmp", ".dib", ".gif", ".heic", ".heif", ".hif")
IMAGE_SUFFIXES += (".j2k", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg", ".mpo", ".pbm", ".pcx")
IMAGE_SUFFIXES += (".pgm", ".png", ".pnm", ".ppm", ".tga", ".tif", ".tiff", ".webp")
# Camera raw files pass for TIFFs, and would give their thumbnails.
RAW_SUFFIXES = (".arw", ".cr2", ".cr3", ".dng", ".nef", ".orf", ".pef", ".raf", ".rw2")
UNSUPPORTED_SUFFIXES = (*RAW_SUFFIXES, ".dcm", ".eps", ".exr", ".fits", ".hdr", ".jxl", ".svg")
# Network drives keep thumbnails of every photo, and deleted ones, in such folders.
HIDDEN = (".", "__MACOSX", "@eaDir", "@__thumb", "@Recycle", "#recycle", "$RECYCLE.BIN")


def subfolders(folder: Path, findings: Findings) -> list[str]:
    """Their names. Beside them, an image has no class."""
    names = []
    for entry in _visible(str(folder), findings):
        if is_folder(entry):
            names.append(entry.name)
        elif not os.path.isfile(entry):  # noqa: PTH113
            _report_irregular(entry, findings)
        elif is_image_name(entry.name):
            findings.warn("no class", entry.path, f"{entry.path} is in no class folder: left out.")
        else:
            findings.skipped["other files"] += 1
    return names


def folders_at(depth: int, folder: Path, findings: Findings) -> Iterator[str]:
    """Yield the paths from `folder` that are `depth` folders long, or that end sooner."""
    for name in subfolders(folder, findings):
        if depth > 1 and subfolders(folder / name, Findings()):
            yield from (f"{name}/{path}" for path in folders_at(depth - 1, folder / name, findings))
        else:
            yield name


def count_by_subfolder(folder: Path, files: Iterable[str]) -> Counter[str]:
    """Count how many of a folder's files lie in each of its subfolders."""
    start = len(str(folder)) + 1
    paths = (file[start:].partition("/") for file in files)
    return Counter(subfolder for subfolder, slash, _ in paths if slash)


def images_in(folder: str, findings: Findings, part: Part = "train") -> Iterator[str]:
    """Through nested folders and links, in the order of their paths."""
    for count, file in enumerate(_walk(folder, findings, part, frozenset(), Counter()), 1):
        limits.require_at_most(limits.MAX_IMAGES, count, "images", folder)
        yield file


def _walk(
    folder: str, findings: Findings, part: Part, above: frozenset[str], visits: Counter[str]
) -> Iterator[str]:
    if (real := os.path.realpath(folder)) in above:  # a link back up
        return
    visits[real] += 1
    limits.require_at_most(limits.MAX_LINKS_TO_FOLDER, visits[real], "links that lead to it", real)
    limits.require_at_most(limits.MAX_DEPTH, len(above), "levels of folders", folder)
    try:
        entries = _visible(folder, findings)
    except OSError as error:
        message = f"Cannot read the folder {folder}: {error.strerror}."
        findings.error("unreadable", folder, message, part)
        return
    for entry in heartbeat.over(entries):
        name = entry.name.lower()
        if is_folder(entry):
            yield from _walk(entry.path, findings, part, above | {real}, visits)
        elif _is_special(entry):
            _report_irregular(entry, findings, part)
        elif _is_image(entry):
            yield entry.path
        elif name.endswith(IMAGE_SUFFIXES + UNSUPPORTED_SUFFIXES) or "." not in name:
            report_unsupported(entry.path, findings, part)
        else:
            findings.skipped["other files"] += 1


def is_image_name(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def in_class_order(names: Iterable[str]) -> list[str]:
    """Sort by name, with numbers as numbers: 2 comes before 10."""
    return sorted(names, key=lambda name: (re.sub("[0-9]+", lambda m: m[0].zfill(40), name), name))


def as_text(name: str) -> str:
    """A file's name need not be UTF-8, as after unpacking an old Windows archive. JSON must be."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")


def file_name(path: str) -> str:
    return path.rpartition("/")[2]


def is_folder(entry: os.DirEntry[str]) -> bool:
    # Unlike the entry's own methods, os.path does not fail on a link that cannot be followed.
    return os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()  # noqa: PTH112


def _is_special(entry: os.DirEntry[str]) -> bool:
    """A pipe, a socket or a device. A link to nothing is rather a missing image."""
    if entry.is_symlink():
        return os.path.exists(entry) and not os.path.isfile(entry)  # noqa: PTH110, PTH113
    return not entry.is_file()


def _report_irregular(entry: os.DirEntry[str], findings: Findings, part: Part = "train") -> None:
    if _is_special(entry):
        findings.warn(
            "special file", entry.path, f"{entry.path} is no regular file: left out.", part
        )
    else:
        findings.warn(
            "dead link", entry.path, f"{entry.path} is a link to nothing: left out.", part
        )


def report_unsupported(file: str, findings: Findings, part: Part) -> None:
    message = f"{file} is left out. If it is an image, save it as .png or .jpg."
    findings.warn("unsupported format", file, message, part)


def _is_image(entry: os.DirEntry[str]) -> bool:
    name = entry.name.lower()
    if name.endswith(IMAGE_SUFFIXES + UNSUPPORTED_SUFFIXES):
        return name.endswith(IMAGE_SUFFIXES)
    return os.path.isfile(entry) and is_photo(entry.path)  # noqa: PTH113


def _visible(folder: str, findings: Findings) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as listing:
        entries = sorted(listing, key=lambda entry: entry.name)
    visible = [entry for entry in entries if not entry.name.startswith(HIDDEN)]
    findings.skipped["hidden files and folders"] += len(entries) - len(visible)
    return visible
