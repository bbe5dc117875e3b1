"""Find the columns of a table of labels: the paths, the labels, the splits and the groups."""

import re
import unicodedata
from collections.abc import Sequence, Set
from itertools import product, zip_longest
from pathlib import Path
from typing import NamedTuple

from spaces.errors import InputError
from trainers.data.cell_text import path_in
from trainers.data.findings import Findings
from trainers.data.label_cells import (
    are_marks,
    is_missing,
    labels_in,
    marked_headers,
    one_each,
    refuse_stray_among_marks,
)
from trainers.data.split_names import NEVER_CLASSES, SplitName, split_named
from trainers.data.table_file import Columns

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
GROUP_HEADERS = (GROUP_HEADER, *SUBJECT_HEADERS)
SPLIT_FLAGS = {  # what yes and no mean under such a header
    "istest(ing)?(image)?": ("test", "train"),
    "isval(id(ation)?)?(image)?": ("valid", "train"),
    "istrain(ing)?(image)?": ("train", "test"),
}
YES, NO = ("true", "1", "yes"), ("false", "0", "no")


class Rows(NamedTuple):
    lines: list[int]
    paths: list[str]
    labels: list[str]  # empty where a row has none
    groups: list[str]
    splits: list[SplitName] | None


def as_rows(
    file: Path, lines: list[int], columns: Columns, findings: Findings, default: SplitName
) -> Rows:
    cells = take_column(file, columns, PATH_HEADERS, "path") or _unclear(file, columns)
    paths, classes = list(map(path_in, cells)), set(findings.known_classes)
    splits = _take_splits(file, lines, columns)
    groups = _take_groups(file, columns)
    may_name_subjects = has_label_header(columns) and findings.is_careful
    named = take_labels(file, lines, columns, findings, default)
    if may_name_subjects and not groups:
        groups = find_subjects(file, columns, list(map("".join, named)), findings)
    as_written = [unicodedata.normalize("NFC", "".join(names)) for names in named]
    labels = one_each(file, lines, named, classes) if findings.is_careful else as_written
    splits = splits or splits_by_folder(file, lines, paths, labels, classes, findings.is_careful)
    return Rows(lines, paths, labels, groups or [""] * len(lines), splits)


def is_known_header(header: str) -> bool:
    return is_headed(header, *PATH_HEADERS, *LABEL_HEADERS, "split")


def has_label_header(columns: Columns) -> bool:
    return any(is_headed(header, *LABEL_HEADERS) for header in columns)


def is_headed(header: str, *patterns: str) -> bool:
    return bool(re.fullmatch("|".join(patterns), re.sub("[^a-z0-9]", "", header.lower())))


def take_column(
    file: Path, columns: Columns, patterns: Sequence[str], what: str
) -> list[str] | None:
    for pattern in patterns:
        found = [header for header in columns if is_headed(header, pattern)]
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
    if cells := take_column(file, columns, ["split"], "split"):
        return _as_splits(file, lines, cells)
    flagged = [SPLIT_FLAGS[p] for p in SPLIT_FLAGS if any(is_headed(h, p) for h in columns)]
    if flags := take_column(file, columns, ["|".join(SPLIT_FLAGS)], "split"):
        ((yes, no),) = flagged
        meaning = dict.fromkeys(YES, yes) | dict.fromkeys(NO, no)
        return _as_splits(
            file, lines, [meaning.get(flag.lower().removesuffix(".0"), flag) for flag in flags]
        )
    # Under any other header, it is known by its cells. A table's only column holds its labels.
    for header in list(columns) if len(columns) > 1 else []:
        if _name_splits(columns[header]) and not is_headed(header, *LABEL_HEADERS):
            advice = f" If the column {header!r} does not hold the splits, remove it."
            return _as_splits(file, lines, columns.pop(header), advice)
    return None


def _take_groups(file: Path, columns: Columns) -> list[str] | None:
    """A table's only other column holds its labels, and one of 0 and 1 among such is a class."""
    if not has_label_header(columns) and (len(columns) < 2 or are_marks(columns)):
        return None
    return take_column(file, columns, [GROUP_HEADER], "group")


def find_subjects(
    file: Path,
    columns: Columns,
    labels: Sequence[str],
    findings: Findings,
    headers: Sequence[str] = SUBJECT_HEADERS,
) -> list[str] | None:
    """Find the column that names patients, videos or such."""
    classes = [label.casefold() for label in labels]
    for pattern, (header, cells) in product(headers, columns.items()):
        if not is_headed(header, pattern):
            continue
        names = [cell.casefold() for cell in cells]
        is_flag = {name for name in names if not is_missing(name)} <= {*YES, *NO}
        if not (is_flag or names == classes):
            findings.notes.append(f"The column {header!r} of {file} gives the groups.")
            return cells
    return None


def splits_by_folder(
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


def take_labels(
    file: Path, lines: Sequence[int], columns: Columns, findings: Findings, default: SplitName
) -> list[list[str]]:
    """Return all the labels of each row."""
    # A column for each class, as Roboflow exports them. One of them may be called `target`.
    marked = marked_headers(columns) if len(columns) > 1 and are_marks(columns) else []
    if marked and (all(len(row) == 1 for row in marked) or not has_label_header(columns)):
        return marked
    cells = take_column(file, columns, LABEL_HEADERS, "label")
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
