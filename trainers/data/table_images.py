"""Find the image files that a table of labels names."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence, Set
from contextlib import suppress
from pathlib import Path

from spaces.errors import InputError
from trainers.data.findings import Findings
from trainers.data.listing import is_image_name, subfolders
from trainers.data.split_names import SplitName, split_named

PROBED_ROWS = 20

Listing = Callable[[str], dict[str, list[str]]]


def names_in(folder: str) -> dict[str, list[str]]:
    """List files under what a table may call them: an image may lack its suffix there."""
    names, stems = {}, defaultdict(list)
    with suppress(FileNotFoundError, NotADirectoryError):
        for name in sorted(os.listdir(folder)):  # noqa: PTH208 (Path is slow on many files)
            names[plain := unicodedata.normalize("NFC", name)] = [name]
            if is_image_name(name):
                stems[plain.rpartition(".")[0]].append(name)
    return stems | names


def image_at(folder: Path, path: str, listing: Listing) -> str | None:
    parent, _, name = os.path.normpath(os.path.join(folder, path)).rpartition("/")  # noqa: PTH118
    if len(found := listing(parent).get(name, [])) > 1:
        raise InputError(f"{path} could be {' or '.join(found)} in {parent}. Give its suffix.")
    return f"{parent}/{found[0]}" if found else None


def images_folder(
    file: Path, split: SplitName | None, paths: Sequence[str], listing: Listing
) -> Path:
    """Return where a split's paths start: beside the table, or one or two folders below it."""
    probed, level = paths[:: 1 + len(paths) // PROBED_ROWS], [file.parent]
    for _ in range(3):
        hits = {f: sum(bool(image_at(f, path, listing)) for path in probed) for f in level}
        best = [f for f in level if 2 * hits[f] >= len(probed)]
        named = [f for f in best if split in map(split_named, f.relative_to(file.parent).parts)]
        if len(best := (split and named) or best) > 1:
            raise InputError(
                f"The images of {file} could be those in {' or in '.join(map(str, best))}. Begin "
                "each path with its folder."
            )
        if best:
            return best[0]
        level = [f / name for f in level for name in subfolders(f, Findings())]
    raise InputError(
        f"Most of the images that {file} names are not in {file.parent} or its folders, such as "
        f"{next(p for p in probed if not image_at(file.parent, p, listing))}."
    )


def report_unlisted(file: Path, images: Set[str], listing: Listing, findings: Findings) -> None:
    listed = {image.rpartition("/")[0] for image in images}
    parents = {Path(folder).parent for folder in listed}
    beside = {
        str(parent / name)
        for parent in parents
        if parent.is_relative_to(os.path.normpath(file.parent)) and parent.is_dir()
        for name in subfolders(parent, Findings())
        if not split_named(name)  # a competition's test folder has no labels
    }
    for folder in sorted(listed | beside):
        there = {f"{folder}/{name}" for names in listing(folder).values() for name in names}
        if left := sorted(name for name in there if name not in images and is_image_name(name)):
            message = f"Images in {folder} without a label in {file.name} are left out: "
            findings.warn("unlisted", left[0], f"{message}{len(left)}, such as {left[0]}.")
