"""Labels in a CSV file: a row for each image, with its path, its label and perhaps its split."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from itertools import zip_longest
from pathlib import Path

from spaces.errors import InputError
from trainers.data.csv_file import Columns, read_columns
from trainers.data.findings import Findings, Part
from trainers.data.listing import file_name
from trainers.data.session_lists import plain_path
from trainers.data.split_names import SplitName, split_named
from trainers.data.table_images import image_at, images_folder, names_in, report_unlisted

TABLE_NAMES = ("metadata.csv", "labels.csv", "_classes.csv")
# Headers in lower-case letters alone. A later group counts only if no earlier one is there.
PATH_HEADERS = (
    "(image|img)?(file)?paths?",
    "(image|img)?file(names?)?|fname|(image|img)(name)?",
    "(image|img)id",
    "name|id",
)
LABEL_HEADERS = ("labels?", "(class|category|label)(name)?|target")
GROUP_HEADER = "groups?(id|name|number)?"
SPLIT_FLAGS = {  # what yes and no mean under such a header
    "istest(ing)?(image)?": ("test", "train"),
    "isval(id(ation)?)?(image)?": ("valid", "train"),
    "istrain(ing)?(image)?": ("train", "test"),
}
YES, NO = ("true", "1", "yes"), ("false", "0", "no")
EXPECTED = "a header such as path,label, and a row for each image"

Table = dict[SplitName, dict[str, list[str]]]  # each split's files, by class


def csv_files_in(folder: Path) -> list[Path]:
    return sorted(folder.glob("*.[cC][sS][vV]"))


def table_in(folder: Path) -> Path | None:
    files = {file.name.lower(): file for file in csv_files_in(folder)}
    return next((files[name] for name in TABLE_NAMES if name in files), None)


def read_table(file: Path, findings: Findings, default: SplitName = "train") -> Table:
    """Rows that name no split, in a column or by their first folder, are of the `default` one."""
    lines, columns = read_columns(file, _is_path_header, EXPECTED)
    paths = list(
        map(plain_path, _take(file, columns, PATH_HEADERS, "path") or _unclear(file, columns))
    )
    stated = _take_splits(file, lines, columns)
    groups = _take_groups(file, columns) or [""] * len(lines)
    labels = _take_labels(file, lines, columns, findings, default)
    stated = stated or _splits_by_folder(file, lines, paths, labels)
    splits = stated or [default] * len(lines)
    listing = cache(names_in)
    folders = {
        split: images_folder(
            file,
            split if stated else split_named(file.stem),
            [p for p, s in zip(paths, splits, strict=True) if s == split],
            listing,
        )
        for split in {split for split, label in zip(splits, labels, strict=True) if label}
    }

    table: Table = {split: {} for split in splits}
    first_rows: dict[str, tuple[int, str, SplitName]] = {}
    for line, path, split, label, group in zip(lines, paths, splits, labels, groups, strict=True):
        part: Part = "train" if split == "train" else "test"
        if path == "." or not label:
            if label or split == "train":
                lacking = "path" if label else "label"
                findings.error("table", file, f"{file}, line {line} has no {lacking}.", part)
            else:
                findings.skipped["rows without a label"] += 1
            continue
        # A file that is not there is named when it is decoded.
        image = image_at(folders[split], path, listing) or str(folders[split] / path)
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
    report_unlisted(file, first_rows.keys(), listing, findings)
    return {
        split: {
            name: sorted(by_class[name], key=lambda f: (file_name(f), f))
            for name in sorted(by_class)
        }
        for split, by_class in table.items()
    }


def _is_path_header(header: str) -> bool:
    return _is_headed(header, "|".join(PATH_HEADERS))


def _is_headed(header: str, pattern: str) -> bool:
    return bool(re.fullmatch(pattern, re.sub("[^a-z]", "", header.lower())))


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
    raise InputError(
        f"{file} has no column that clearly holds the images' {what}s. Head one {what!r} in its "
        f"first line. The unknown columns are: {', '.join(columns) or 'none'}."
    )


def _take_splits(file: Path, lines: Sequence[int], columns: Columns) -> list[SplitName] | None:
    if cells := _take(file, columns, ["split"], "split"):
        return _as_splits(file, lines, cells)
    flagged = [SPLIT_FLAGS[p] for p in SPLIT_FLAGS if any(_is_headed(h, p) for h in columns)]
    if flags := _take(file, columns, ["|".join(SPLIT_FLAGS)], "split"):
        ((yes, no),) = flagged
        meaning = dict.fromkeys(YES, yes) | dict.fromkeys(NO, no)
        return _as_splits(file, lines, [meaning.get(flag.lower(), flag) for flag in flags])
    # Under any other header, it is known by its cells. A table's only column holds its labels.
    for header in list(columns) if len(columns) > 1 else []:
        if _name_splits(columns[header]) and not _is_headed(header, "|".join(LABEL_HEADERS)):
            advice = f" If the column {header!r} does not hold the splits, remove it."
            return _as_splits(file, lines, columns.pop(header), advice)
    return None


def _take_groups(file: Path, columns: Columns) -> list[str] | None:
    """A table's only other column holds its labels, and one of 0 and 1 among such is a class."""
    has_labels = any(_is_headed(header, "|".join(LABEL_HEADERS)) for header in columns)
    are_marks = all(set(cells) <= {"0", "1"} for cells in columns.values())
    if not has_labels and (len(columns) < 2 or are_marks):
        return None
    return _take(file, columns, [GROUP_HEADER], "group")


def _splits_by_folder(
    file: Path, lines: Sequence[int], paths: Sequence[str], labels: Sequence[str]
) -> list[SplitName] | None:
    """Go by the outermost level of folders that name splits, unless each holds one class."""
    for level in zip_longest(*(path.split("/")[:-1] for path in paths), fillvalue=""):
        if _name_splits(level) and len(set(zip(level, labels, strict=True))) > len(set(level)):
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
) -> list[str]:
    rows = zip(*columns.values(), strict=True)
    marks = [*"0" * (len(columns) - 1), "1"]
    is_one_hot = len(columns) > 1 and all(sorted(row) == marks for row in rows)
    labels = None if is_one_hot else _take(file, columns, LABEL_HEADERS, "label")
    if not labels and len(columns) == 1:
        ((header, labels),) = columns.items()
        findings.notes.append(f"The labels are the column {header!r} of {file}.")
    elif not labels and columns and all(set(cells) <= {"0", "1"} for cells in columns.values()):
        labels = []  # a column for each class, as Roboflow exports them
        for row, line in enumerate(lines):
            if len(marked := [name for name in columns if columns[name][row] == "1"]) > 1:
                raise InputError(
                    f"{file}, line {line} has several labels: {', '.join(marked)}. An image can "
                    "have only one."
                )
            labels.append("".join(marked))
    elif not labels:
        is_unlabelled = default != "train" and not columns
        labels = [""] * len(lines) if is_unlabelled else _unclear(file, columns, "label")
    labels = [unicodedata.normalize("NFC", label) for label in labels]
    spellings = defaultdict(list)
    for label in sorted(set(labels)):
        spellings[label.casefold()].append(label)
    for alike in (group for group in spellings.values() if len(group) > 1):
        message = f"In {file}, {' and '.join(map(repr, alike))} count as different classes."
        findings.warn("similar labels", file, message)
    return labels
