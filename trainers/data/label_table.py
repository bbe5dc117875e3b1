"""A table of labels: a row for each image, with its path, its label and perhaps its split."""

import re
import unicodedata
from collections.abc import Mapping, Sequence, Set
from contextlib import suppress
from functools import cache
from itertools import product, zip_longest
from pathlib import Path
from typing import NamedTuple

from spaces.errors import InputError
from trainers.data.cell_text import path_in
from trainers.data.findings import Findings, Part
from trainers.data.label_cells import (
    are_marks,
    is_missing,
    labels_in,
    marked_headers,
    one_each,
    refuse_stray_among_marks,
)
from trainers.data.limits import MAX_CLASSES, require_at_most
from trainers.data.listing import UNSUPPORTED_SUFFIXES, file_name, report_unsupported
from trainers.data.session_lists import plain_path
from trainers.data.split_names import NEVER_CLASSES, SplitName, split_named
from trainers.data.table_file import UNREAD_SUFFIXES, Columns, is_table, read_columns
from trainers.data.table_images import Listing, Wanted, find_files, names_in, report_unlisted

TABLE_NAMES = ("metadata", "labels", "_classes")
# In lower-case letters and digits alone. A later group counts only if no earlier one is there.
PATH_HEADERS = (
    "(image|img)?(file)?paths?",
    "(image|img)?file(names?)?|fname|(image|img)(name)?",
    "(image|img)(id|url)|(photo|picture)(name)?",
    "name|id",
)
LABEL_HEADERS = ("labels?", "(class|category|label)(name)?|target", "choices?")
SUGGESTED_HEADER = "suggested"
GROUP_HEADER = "groups?(id|name|number)?"
# What several photos may show, the widest first. Most name one such thing only with a number.
SUBJECT_HEADERS = (
    "(patient|participant)(id|name|number|no)?",
    "(subject|person|individual|animal)(id|number|no)",
    "(case|study)(id|uid|number|no)",
    "video(id|name|number|no)?|(series|clip|sequence|scene)(id|uid|number|no)",
    "(specimen|serial|part)(id|number|no)",
    "(slide|lesion)(id|name|number|no)",
)
SPLIT_FLAGS = {  # what yes and no mean under such a header
    "istest(ing)?(image)?": ("test", "train"),
    "isval(id(ation)?)?(image)?": ("valid", "train"),
    "istrain(ing)?(image)?": ("train", "test"),
}
YES, NO = ("true", "1", "yes"), ("false", "0", "no")
MAX_UNASKED_BYTES = 20 * 10**6  # of a table that is read only in case it holds the labels
EXPECTED = "a header such as path,label, and a row for each image"

Table = dict[SplitName, dict[str, list[str]]]  # each split's files, by class


class Rows(NamedTuple):
    lines: list[int]
    paths: list[str]
    labels: list[str]  # empty where a row has none
    groups: list[str]
    splits: list[SplitName] | None


def tables_in(folder: Path) -> list[Path]:
    """A .json file counts only if it is given, as most of them are no tables."""
    files = (file for file in folder.glob("[!.~]*.*") if is_table(file))
    return sorted(file for file in files if file.suffix.lower() != ".json")


def table_in(folder: Path, is_careful: bool = True) -> Path | None:
    files = [file for file in tables_in(folder) if is_careful or file.suffix.lower() == ".csv"]
    files.sort(key=lambda file: file.suffix.lower() in UNREAD_SUFFIXES)
    return next((file for name in TABLE_NAMES for file in files if file.stem.lower() == name), None)


def table_against_folders(place: Path) -> Path | None:
    """Return a table of any name, in these folders or beside their split, that overrules them."""
    for folder in (place, place.parent) if split_named(place.name) else (place,):
        for file in filter(is_table, sorted(folder.glob("[!.~]*.*"))):
            with suppress(InputError):
                is_small = file.stat().st_size <= MAX_UNASKED_BYTES
                if is_small and overrules_folders(file, place, Findings()):
                    return file
    return None


def overrules_folders(file: Path, place: Path, findings: Findings) -> bool:
    """Tell whether a table labels the images in `place`, whose folders then only store them."""
    if not findings.is_careful:
        return False
    try:
        lines, columns = read_columns(file, _is_known_header, EXPECTED)
    except InputError:
        if file.stem.lower() == "metadata":
            raise
        return False  # labels.csv may be a mere list of the classes
    paths = list(map(plain_path, _take(file, columns, PATH_HEADERS, "path") or []))
    if not paths or not (_has_label_header(columns) or (len(columns) > 1 and are_marks(columns))):
        return False
    try:
        files = find_files(file, Wanted(None), paths, cache(names_in))
    except InputError:
        return False
    rows = zip(paths, _take_labels(file, lines, columns, Findings(), "train"), strict=True)
    pairs = {
        (image.parent, " ".join(labels))
        for path, labels in rows
        if (image := Path(files[path])).is_file() and not all(map(is_missing, labels))
    }
    inside = [(f.relative_to(place), label) for f, label in pairs if f.is_relative_to(place)]
    folders, labels = [f for f, _ in inside], [label for _, label in inside]
    levels = [list(map(str, folders)), *zip_longest(*(f.parts for f in folders), fillvalue="")]
    return not any(_are_classes(level, labels) for level in levels)


def read_table(file: Path, findings: Findings, default: SplitName = "train") -> Table:
    """Rows that name no split, in a column or by their first folder, are of the `default` one."""
    lines, columns = read_columns(file, _is_known_header, EXPECTED)
    is_of_a_report = any(_is_headed(header, SUGGESTED_HEADER) for header in columns)
    rows = _as_rows(file, lines, columns, findings, default)
    require_at_most(MAX_CLASSES, len(set(rows.labels) - {""}), "classes", file)
    listing = cache(names_in)
    images = _images_of(file, rows, default, listing, findings.is_careful)
    if is_of_a_report:
        findings.corrected.update(images.values())
    splits = rows.splits or _splits_where_found(file, rows, images, default)

    table: Table = {split: {} for split in splits}
    first_rows: dict[str, tuple[int, str, SplitName]] = {}
    unlabelled = []
    for place, (line, path, label, group, split) in enumerate(zip(*rows[:-1], splits, strict=True)):
        if not label:
            unlabelled.append(place)
            continue
        part: Part = "train" if split == "train" else "test"
        if path == ".":
            findings.error("table", file, f"{file}, line {line} has no path.", part)
            continue
        image = images[place]
        if findings.is_careful and image.lower().endswith(UNSUPPORTED_SUFFIXES):
            report_unsupported(image, findings, part)
            continue
        first, *said = first_rows.setdefault(image, (line, label, split))
        if first == line:
            table[split].setdefault(label, []).append(image)
            findings.table_groups[image] = unicodedata.normalize("NFC", group).casefold()
        elif said == [label, split]:
            findings.skipped["repeated rows"] += 1
        else:
            differs = "split" if said[0] == label else "label"
            message = f"{file}, lines {first} and {line} give {path} more than one {differs}."
            findings.error("table", file, message)
    lost = [rows.lines[place] for place in unlabelled if splits[place] == "train"]
    if lost:
        message = f"{file}, line {lost[0]} has no label. Such rows are left out: {len(lost)}."
        findings.warn("no label", file, message)
    findings.skipped["rows without a label"] += len(unlabelled) - len(lost)
    paths = [rows.paths[place] for place in unlabelled]
    report_unlisted(file, first_rows.keys(), paths, listing, findings)
    return {
        split: {
            name: sorted(by_class[name], key=lambda f: (file_name(f), f))
            for name in sorted(by_class)
        }
        for split, by_class in table.items()
    }


def _as_rows(
    file: Path, lines: list[int], columns: Columns, findings: Findings, default: SplitName
) -> Rows:
    cells = _take(file, columns, PATH_HEADERS, "path") or _unclear(file, columns)
    paths, classes = list(map(path_in, cells)), set(findings.known_classes)
    splits = _take_splits(file, lines, columns)
    groups = _take_groups(file, columns)
    others = dict(columns) if _has_label_header(columns) and findings.is_careful else {}
    named = _take_labels(file, lines, columns, findings, default)
    groups = groups or _subjects(file, others, named, findings) or [""] * len(lines)
    groups = ["" if is_missing(group) else group for group in groups]
    as_written = [unicodedata.normalize("NFC", "".join(names)) for names in named]
    labels = one_each(file, lines, named, classes) if findings.is_careful else as_written
    splits = splits or _splits_by_folder(file, lines, paths, labels, classes, findings.is_careful)
    return Rows(lines, paths, labels, groups, splits)


def _images_of(
    file: Path, rows: Rows, default: SplitName, listing: Listing, is_careful: bool
) -> dict[int, str]:
    """Return the file of each row that has a path and a label, by the row's place."""
    by_split: dict[SplitName, list[int]] = {}
    for place, (path, label) in enumerate(zip(rows.paths, rows.labels, strict=True)):
        if label and path != ".":
            by_split.setdefault(rows.splits[place] if rows.splits else default, []).append(place)
    images: dict[int, str] = {}
    for split, places in by_split.items():
        wanted = Wanted(split if rows.splits else split_named(file.stem), is_careful)
        files = find_files(file, wanted, [rows.paths[place] for place in places], listing)
        images |= {place: files[rows.paths[place]] for place in places}
    return images


def _splits_where_found(
    file: Path, rows: Rows, images: Mapping[int, str], default: SplitName
) -> list[SplitName]:
    """Bare names may be found in train/ and in test/. The latter are not for training."""
    below = [n for n in images if images[n] != str(file.parent / rows.paths[n])]
    paths = [images[n].removeprefix(f"{file.parent}/") for n in below]
    folders = {folder for path in paths for folder in path.split("/")[:-1]}
    if set(map(split_named, folders)) <= {"train", None}:
        return [default] * len(rows.lines)
    lines, labels = [rows.lines[n] for n in below], [rows.labels[n] for n in below]
    found = dict(zip(lines, _splits_by_folder(file, lines, paths, labels) or (), strict=False))
    return [found.get(line, default) for line in rows.lines]


def _are_classes(folders: Sequence[str], labels: Sequence[str]) -> bool:
    """Folders are classes if each has a label of its own, or if most are named after one."""
    names = set(map(str.casefold, folders))
    if 2 * len(names & set(map(str.casefold, labels))) > len(names):
        return True
    return len(set(zip(folders, labels, strict=True))) == len(set(folders)) == len(set(labels))


def _is_known_header(header: str) -> bool:
    return _is_headed(header, *PATH_HEADERS, *LABEL_HEADERS, "split")


def _has_label_header(columns: Columns) -> bool:
    return any(_is_headed(header, *LABEL_HEADERS) for header in columns)


def _is_headed(header: str, *patterns: str) -> bool:
    return bool(re.fullmatch("|".join(patterns), re.sub("[^a-z0-9]", "", header.lower())))


def _take(file: Path, columns: Columns, patterns: Sequence[str], what: str) -> list[str] | None:
    for pattern in patterns:
        found = [header for header in columns if _is_headed(header, pattern)]
        if len(found) > 1:
            raise InputError(
                f"In {file}, each of {', '.join(found)} could hold the {what}s. Rename or remove "
                "all but one."
            )
        if found:
            return columns.pop(found[0])
    return None


def _unclear(file: Path, columns: Columns, what: str = "path") -> list[str]:
    is_unseparated = what == "path" and len(columns) == 1
    advice = ", and separate the cells by commas" if is_unseparated else ""
    raise InputError(
        f"{file} has no column that clearly holds the images' {what}s. Head one {what!r} in its "
        f"first line{advice}. The unknown columns are: {', '.join(columns)[:200] or 'none'}."
    )


def _take_splits(file: Path, lines: Sequence[int], columns: Columns) -> list[SplitName] | None:
    if cells := _take(file, columns, ["split"], "split"):
        return _as_splits(file, lines, cells)
    flagged = [SPLIT_FLAGS[p] for p in SPLIT_FLAGS if any(_is_headed(h, p) for h in columns)]
    if flags := _take(file, columns, ["|".join(SPLIT_FLAGS)], "split"):
        ((yes, no),) = flagged
        meaning = dict.fromkeys(YES, yes) | dict.fromkeys(NO, no)
        return _as_splits(
            file, lines, [meaning.get(flag.lower().removesuffix(".0"), flag) for flag in flags]
        )
    # Under any other header, it is known by its cells. A table's only column holds its labels.
    for header in list(columns) if len(columns) > 1 else []:
        if _name_splits(columns[header]) and not _is_headed(header, *LABEL_HEADERS):
            advice = f" If the column {header!r} does not hold the splits, remove it."
            return _as_splits(file, lines, columns.pop(header), advice)
    return None


def _take_groups(file: Path, columns: Columns) -> list[str] | None:
    """A table's only other column holds its labels, and one of 0 and 1 among such is a class."""
    if not _has_label_header(columns) and (len(columns) < 2 or are_marks(columns)):
        return None
    return _take(file, columns, [GROUP_HEADER], "group")


def _subjects(
    file: Path, columns: Columns, labels: Sequence[Sequence[str]], findings: Findings
) -> list[str] | None:
    """Find the column that names patients, videos or such."""
    classes = ["".join(names).casefold() for names in labels]
    for pattern, (header, cells) in product(SUBJECT_HEADERS, columns.items()):
        if not _is_headed(header, pattern):
            continue
        names = [cell.casefold() for cell in cells]
        is_flag = {name for name in names if not is_missing(name)} <= {*YES, *NO}
        if not (is_flag or names == classes):
            findings.notes.append(f"The column {header!r} of {file} counts as its column 'group'.")
            return cells
    return None


def _splits_by_folder(
    file: Path,
    lines: Sequence[int],
    paths: Sequence[str],
    labels: Sequence[str],
    classes: Set[str] = frozenset(),
    is_careful: bool = True,
) -> list[SplitName] | None:
    """Go by the outermost level of folders that name splits, unless each holds one class."""
    for level in zip_longest(*(path.split("/")[:-1] for path in paths), fillvalue=""):
        if classes >= set(level):  # such as valid and invalid
            continue
        pairs = set(zip(level, labels, strict=True))
        tested = {label for folder, label in pairs if folder.lower() in NEVER_CLASSES}
        # Whatever the other folders are called, and however many they are.
        has_test_set = is_careful and len(tested) > 1 and len(set(level)) > 1
        if (has_test_set or _name_splits(level)) and len(pairs) > len(set(level)):
            advice = " It is taken from the row's folder, as there is no column 'split'."
            return _as_splits(file, lines, level, advice)
    return None


def _name_splits(cells: Sequence[str]) -> bool:
    """One unknown name, such as `holdout`, must not turn the test rows into training rows."""
    named = list(map(split_named, set(cells)))
    return len(set(named)) > 1 and 2 * named.count(None) <= len(named)


def _as_splits(
    file: Path, lines: Sequence[int], cells: Sequence[str], advice: str = ""
) -> list[SplitName]:
    splits = {cell: split for cell in set(cells) if (split := split_named(cell))}
    for line, cell in zip(lines, cells, strict=True):
        if cell not in splits:
            raise InputError(
                f"{file}, line {line}: the split {cell!r} is not train, val or test.{advice}"
            )
    return [splits[cell] for cell in cells]


def _take_labels(
    file: Path, lines: Sequence[int], columns: Columns, findings: Findings, default: SplitName
) -> list[list[str]]:
    """Return all the labels of each row."""
    # A column for each class, as Roboflow exports them. One of them may be called `target`.
    marked = marked_headers(columns) if len(columns) > 1 and are_marks(columns) else []
    if marked and (all(len(row) == 1 for row in marked) or not _has_label_header(columns)):
        return marked
    cells = _take(file, columns, LABEL_HEADERS, "label")
    if not cells and len(columns) == 1:
        ((header, cells),) = columns.items()
        findings.notes.append(f"The labels are the column {header!r} of {file}.")
    elif not cells:
        refuse_stray_among_marks(file, lines, columns)
        is_unlabelled = default != "train" and not columns
        cells = [""] * len(lines) if is_unlabelled else _unclear(file, columns, "label")
    if not findings.is_careful:
        return [[cell] for cell in cells]
    return labels_in(file, lines, cells, set(findings.known_classes))
