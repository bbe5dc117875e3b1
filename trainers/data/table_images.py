"""Find the image files that a table of labels names."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence, Set
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from spaces.errors import InputError
from trainers.data.archives import through_archive
from trainers.data.findings import Findings
from trainers.data.listing import file_name, is_folder, is_image_name, subfolders
from trainers.data.masks import is_mask_name
from trainers.data.session_lists import plain_path
from trainers.data.split_names import SplitName, split_named

FOLDERS_DOWN = 3  # from the table to where its paths start
ELSEWHERE = r"/|\w+:/|\.\./|~/"  # how a path on another machine or server begins
ADDRESS = r"https?:/|/data/(upload|local-files)/"  # the latter are Label Studio's
UPLOAD_PREFIX = "^[0-9a-f]{8}-"  # Label Studio puts it before a file's name
OTHER_IMAGES = re.compile("mask|thumb|ground.?truth|segmentation", re.IGNORECASE)

Listing = Callable[[str], dict[str, list[str]]]
Located = dict[str, str]  # the file of each path


class Wanted(NamedTuple):
    """Which of several folders with the same names a table's rows mean."""

    split: SplitName | None
    is_careful: bool = True  # earlier releases' studies went by depth first

    def rank(self, folders: Sequence[str]) -> tuple[bool, int, bool]:
        splits = list(map(split_named, folders))
        named = (level for level, split in enumerate(splits, 1) if split and self.is_careful)
        depth = next(named, len(folders))  # train/images/ is as near as test/
        return self._hold_others(folders), depth, not (self.split and self.split in splits)

    def may_lie_deeper(self, folders: Sequence[str]) -> bool:
        of_other_splits = set(map(split_named, folders)) - {None, self.split}
        return (self.is_careful and bool(of_other_splits)) or self._hold_others(folders)

    def _hold_others(self, folders: Sequence[str]) -> bool:
        """Tell masks and thumbnails by their folders, and another split from the training one."""
        splits = set(map(split_named, folders)) - {None, "train"}
        is_of_another = self.split == "train" and bool(splits)
        are_no_photos = (is_mask_name(name) or OTHER_IMAGES.search(name) for name in folders)
        return self.is_careful and (is_of_another or any(are_no_photos))


def names_in(folder: str) -> dict[str, list[str]]:
    """List entries under what a table may call them: in any case, and an image without suffix.

    A folder's key ends in a slash, so that the id 7 is never taken for the folder 7.
    """
    names, aliases = {}, defaultdict(list)
    with suppress(OSError, ValueError), os.scandir(folder or ".") as entries:  # NUL is a ValueError
        for entry in sorted(entries, key=lambda entry: entry.name):
            name = os.fsencode(entry.name).decode(errors="surrogateescape")  # in any locale
            key = unicodedata.normalize("NFC", name) + ("/" if is_folder(entry) else "")
            names[key] = [entry.name]
            spellings = {key, key.rpartition(".")[0]} if is_image_name(key) else {key}
            for alias in spellings | set(map(str.casefold, spellings)):
                aliases[alias].append(entry.name)
    return aliases | names


def find_files(file: Path, wanted: Wanted, paths: Sequence[str], listing: Listing) -> Located:
    """Find one split's images. One that is not there is named when it is decoded."""
    for spelled in _spellings(paths):
        names = set(spelled)
        found = _search(file, wanted, names, listing)
        if 2 * len(found) >= len(names):
            pairs = zip(paths, spelled, strict=True)
            return {path: found.get(name) or str(file.parent / name) for path, name in pairs}
    absent = next((path for path in paths if not _image_at(file.parent, path, listing)), paths[0])
    raise InputError(
        f"Most of the images that {file} names are not in {file.parent} or its folders, such as "
        f"{absent}."
    )


def _spellings(paths: Sequence[str]) -> Iterator[Sequence[str]]:
    """Paths from elsewhere are also tried without the folders that they share, one by one."""
    yield paths
    # A report names an archive's image by the archive's absolute path.
    inside = [str(through_archive(Path(p))) if p.startswith("/") else p for p in paths]
    if inside != list(paths):
        yield inside
    if all(re.match(ELSEWHERE, path) for path in paths):
        parts = [_without_escapes(path).split("/") for path in paths]
        for start in range(1, min(map(len, parts))):
            if len({path[start - 1] for path in parts}) > 1:
                break
            yield ["/".join(path[start:]) for path in parts]
        if all(re.match(UPLOAD_PREFIX, path[-1]) for path in parts):
            yield [path[-1] for path in parts]
            yield [re.sub(UPLOAD_PREFIX, "", path[-1]) for path in parts]


def _without_escapes(path: str) -> str:
    if not re.match(ADDRESS, path):
        return path
    return plain_path(unquote(path.replace("/?d=", "/").partition("?")[0]))


def _search(file: Path, wanted: Wanted, paths: Set[str], listing: Listing) -> Located:
    """Look for the paths from the table's folder, and then from the folders below it."""
    by_start = defaultdict(list)
    for path in paths:
        start, slash, _ = path.casefold().partition("/")
        by_start[start + slash].append(path)
    held = {file.parent: _images_at(file.parent, list(paths), listing)}
    found, level = held[file.parent], [file.parent]
    for _ in range(FOLDERS_DOWN):
        holders = (folder.relative_to(file.parent).parts for folder in held if held[folder])
        if len(found) == len(paths) and not all(map(wanted.may_lie_deeper, holders)):
            break
        level = [folder / name for folder in level for name in _folders_in(folder)]
        for folder in level:
            starts = filter(by_start.__contains__, listing(str(folder)))
            held[folder] = _images_at(folder, [p for s in starts for p in by_start[s]], listing)
        found = _joined(file, wanted, held, len(paths))
    return found


def _joined(file: Path, wanted: Wanted, held: dict[Path, Located], total: int) -> Located:
    """Folders with different images are parts of one set. One that repeats names is another set."""

    def rank(folder: Path) -> tuple[bool, bool, int, bool]:
        is_minor = 2 * len(held[folder]) < total
        return is_minor, *wanted.rank(folder.relative_to(file.parent).parts)

    ranks = {folder: rank(folder) for folder in held if held[folder]}
    owners: dict[str, Path] = {}
    disputed: set[str] = set()
    for folder in sorted(ranks, key=ranks.__getitem__):
        rivals = {owners[path] for path in held[folder] if path in owners}
        if not rivals:
            owners |= dict.fromkeys(held[folder], folder)
        elif ranks[rival := min(rivals)][1:] == ranks[folder][1:] and rival not in folder.parents:
            # A few namesakes, as in a test set, leave no doubt about a folder with most images.
            disputed.update(held[folder])
            if ranks[rival] == ranks[folder] or 2 * len(disputed) >= total:
                raise InputError(
                    f"The images of {file} could be those in {rival} or in {folder}. Begin each "
                    "path with its folder."
                )
    return {path: held[folder][path] for path, folder in owners.items()}


def _folders_in(folder: Path) -> list[str]:
    with suppress(PermissionError):
        return subfolders(folder, Findings())
    return []


def _images_at(folder: Path, paths: Sequence[str], listing: Listing) -> Located:
    return {path: image for path in paths if (image := _image_at(folder, path, listing))}


def _image_at(folder: Path, path: str, listing: Listing) -> str | None:
    place = os.path.normpath(os.path.join(folder, path))  # noqa: PTH118
    names: list[str] = []
    # Up to a folder that is spelled as it is on the disk, and down again by other spellings.
    while not names or (place.strip("/") and not listing(place)):
        place, name = os.path.split(place)
        names.append(f"{name}/" if names else name)
    for name in reversed(names):
        found = listing(place).get(name) or listing(place).get(name.casefold())
        if not found:
            return None
        if len(found) > 1:
            raise InputError(f"{path} could be {' or '.join(found)} in {place}. Give its suffix.")
        place = os.path.join(place, found[0])  # noqa: PTH118
    return place


def report_unlisted(
    file: Path, images: Set[str], unlabelled: Sequence[str], listing: Listing, findings: Findings
) -> None:
    """Warn of images that have no row. The paths that are `unlabelled` have one."""
    known = {file_name(_without_escapes(path)) for path in unlabelled}
    listed = {image.rpartition("/")[0] for image in images}
    parents = {Path(folder).parent for folder in listed}
    beside = {
        str(parent / name)
        for parent in parents
        if parent.is_relative_to(os.path.normpath(file.parent)) and parent.is_dir()
        for name in _folders_in(parent)
        if not split_named(name)  # a competition's test folder has no labels
    }
    for folder in sorted(listed | beside):
        names = listing(folder)
        with_rows = set().union(*(names[name] for name in names if name in known))
        there = {str(Path(folder, name)) for name in set().union(*names.values()) - with_rows}
        if left := sorted(name for name in there if name not in images and is_image_name(name)):
            message = f"Images in {folder} without a label in {file.name} are left out: "
            findings.warn("unlisted", left[0], f"{message}{len(left)}, such as {left[0]}.")
