"""Labels in a CSV file: a row for each image, with its path, its label and perhaps its split."""

import csv
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from spaces.errors import InputError
from trainers.data.findings import Findings, Part
from trainers.data.listing import file_name, is_image_name, subfolders
from trainers.data.session_lists import plain_path, read_lines
from trainers.data.split_names import SplitName, split_named

TABLE_NAMES = ("metadata.csv", "labels.csv", "_classes.csv")
# Headers in lower-case letters alone. A later group counts only if no earlier one is there.
PATH_HEADERS = (
    "(image|img)?(file)?paths?",
    "(image|img)?file(names?)?|fname|(image|img)(name)?",
    "(image|img)id",
    "name|id",
)
LABEL_HEADERS = ("labels?", "(class|category|label)(name)?|target")
IS_VALID = {"true": "valid", "1": "valid", "false": "train", "0": "train"}  # fastai's column
DELIMITERS = ",;\t"
MAX_TITLES = 10  # lines above the header
PROBED_ROWS = 20

Table = dict[SplitName, dict[str, list[str]]]  # each split's files, by class
Columns = dict[str, list[str]]


def table_in(folder: Path) -> Path | None:
    files = {file.name.lower(): file for file in folder.glob("*.[cC][sS][vV]")}
    return next((files[name] for name in TABLE_NAMES if name in files), None)


def read_table(file: Path, findings: Findings, default: SplitName = "train") -> Table:
    """Rows that name no split, in a column or by their first folder, are of the `default` one."""
    lines, columns = _read_columns(file)
    paths = [
        *map(plain_path, _take(file, columns, PATH_HEADERS, "path") or _unclear(file, columns))
    ]
    splits = _take_splits(file, lines, columns) or _splits_by_folder(paths, default)
    labels = _take_labels(file, lines, columns, findings, default)
    listing = cache(_names_in)
    folders = {
        split: _images_folder(
            file, split, [p for p, s in zip(paths, splits, strict=True) if s == split], listing
        )
        for split in {split for split, label in zip(splits, labels, strict=True) if label}
    }

    table: Table = {split: {} for split in splits}
    first_rows: dict[str, tuple[int, str, SplitName]] = {}
    for line, path, split, label in zip(lines, paths, splits, labels, strict=True):
        part: Part = "train" if split == "train" else "test"
        if path == "." or not label:
            if label or split == "train":
                lacking = "path" if label else "label"
                findings.error("table", file, f"{file}, line {line} has no {lacking}.", part)
            else:
                findings.skipped["rows without a label"] += 1
            continue
        # A file that is not there is named when it is decoded.
        image = _image_at(folders[split], path, listing) or str(folders[split] / path)
        first, *said = first_rows.setdefault(image, (line, label, split))
        if first == line:
            table[split].setdefault(label, []).append(image)
        elif said == [label, split]:
            findings.skipped["repeated rows"] += 1
        else:
            differs = "split" if said[0] == label else "label"
            message = f"{file}, lines {first} and {line} give {path} more than one {differs}."
            findings.error("table", file, message)
    _report_unlisted(file, [*first_rows], findings)
    return {
        split: {name: sorted(own[name], key=lambda f: (file_name(f), f)) for name in sorted(own)}
        for split, own in table.items()
    }


def _read_columns(file: Path) -> tuple[list[int], Columns]:
    """Return each row's line, and the cells under each header."""
    numbered = read_lines(file, strip=False) or [(1, "")]
    titles = next((n for n, (_, line) in enumerate(numbered[:MAX_TITLES]) if _is_header(line)), 0)
    numbers, lines = zip(
        *((number, f"{line}\n") for number, line in numbered[titles:]), strict=True
    )
    reader = csv.reader(
        lines, delimiter=max(DELIMITERS, key=lines[0].count), skipinitialspace=True, strict=True
    )
    try:
        cells = [(numbers[reader.line_num - 1], [cell.strip() for cell in row]) for row in reader]
    except csv.Error as error:
        raise InputError(
            f"{file}, line {numbers[reader.line_num - 1]}: {error}. Check its quotation marks."
        ) from None
    rows = [(line, row) for line, row in cells if any(row)]
    if len(rows) < 2:
        raise InputError(f"{file} needs a header such as path,label, and a row for each image.")
    (_, headers), *rows = rows
    for line, row in rows:
        if any(row[len(headers) :]):
            raise InputError(f"{file}, line {line} has more cells than the header.")
        row.extend([""] * len(headers))
    if twice := [header for header in headers if header and headers.count(header) > 1]:
        raise InputError(f"{file} has two columns {twice[0]!r}. Remove or rename one.")
    columns = {header: [row[n] for _, row in rows] for n, header in enumerate(headers) if header}
    return [line for line, _ in rows], columns


def _is_header(line: str) -> bool:
    cells = re.split(f"[{DELIMITERS}]", line)
    return len(cells) > 1 and any(_is_headed(cell, "|".join(PATH_HEADERS)) for cell in cells)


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
    cells = _take(file, columns, ["split"], "split")
    if not cells and (flags := _take(file, columns, ["isvalid"], "split")):
        cells = [IS_VALID.get(flag.lower(), flag) for flag in flags]
    for header in [] if cells else [*columns]:  # under any other header, it is known by its cells
        named = {split_named(cell) for cell in {*columns[header]} - {""}}
        if len(named) > 1 and None not in named:
            cells = columns.pop(header)
            break
    if not cells:
        return None
    splits = {cell: split for cell in set(cells) if (split := split_named(cell))}
    for line, cell in zip(lines, cells, strict=True):
        if cell not in splits:
            raise InputError(f"{file}, line {line}: the split {cell!r} is not train, val or test.")
    return [splits[cell] for cell in cells]


def _splits_by_folder(paths: Sequence[str], default: SplitName) -> list[SplitName]:
    """Go by the outermost level of folders at which every path names a split."""
    for level in zip(*(path.split("/")[:-1] for path in paths), strict=False):
        named = {folder: split for folder in set(level) if (split := split_named(folder))}
        if named.keys() == set(level) and len(set(named.values())) > 1:
            return [named[folder] for folder in level]
    return [default] * len(paths)


def _take_labels(
    file: Path, lines: Sequence[int], columns: Columns, findings: Findings, default: SplitName
) -> list[str]:
    labels = _take(file, columns, LABEL_HEADERS, "label")
    if not labels and len(columns) == 1:
        ((header, labels),) = columns.items()
        findings.notes.append(f"The labels are the column {header!r} of {file}.")
    elif not labels and columns and all({*cells} <= {"0", "1"} for cells in columns.values()):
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
    for alike in (own for own in spellings.values() if len(own) > 1):
        message = f"In {file}, {' and '.join(map(repr, alike))} count as different classes."
        findings.warn("similar labels", file, message)
    return labels


Listing = Callable[[str], dict[str, list[str]]]


def _names_in(folder: str) -> dict[str, list[str]]:
    """List files under what a table may call them: an image may lack its suffix there."""
    names, stems = {}, defaultdict(list)
    with suppress(FileNotFoundError, NotADirectoryError):
        for name in sorted(os.listdir(folder)):  # noqa: PTH208 (Path is slow on many files)
            names[plain := unicodedata.normalize("NFC", name)] = [name]
            if is_image_name(name):
                stems[plain.rpartition(".")[0]].append(name)
    return stems | names


def _image_at(folder: Path, path: str, listing: Listing) -> str | None:
    parent, _, name = os.path.normpath(os.path.join(folder, path)).rpartition("/")  # noqa: PTH118
    if len(found := listing(parent).get(name, [])) > 1:
        raise InputError(f"{path} could be {' or '.join(found)} in {parent}. Give its suffix.")
    return f"{parent}/{found[0]}" if found else None


def _images_folder(file: Path, split: SplitName, paths: Sequence[str], listing: Listing) -> Path:
    """Return where a split's paths start: beside the table, or one or two folders below it."""
    probed, level = paths[:: 1 + len(paths) // PROBED_ROWS], [file.parent]
    for _ in range(3):
        hits = {f: sum(bool(_image_at(f, path, listing)) for path in probed) for f in level}
        best = [f for f in level if 2 * hits[f] >= len(probed)]
        named = [f for f in best if split in map(split_named, f.relative_to(file.parent).parts)]
        if len(best := named or best) > 1:
            raise InputError(
                f"The images of {file} could be those in {' or in '.join(map(str, best))}. Begin "
                "each path with its folder."
            )
        if best:
            return best[0]
        level = [f / name for f in level for name in subfolders(f, Findings())]
    raise InputError(
        f"Most of the images that {file} names are not in {file.parent} or its folders, such as "
        f"{next(p for p in probed if not _image_at(file.parent, p, listing))}."
    )


def _report_unlisted(file: Path, images: Sequence[str], findings: Findings) -> None:
    for folder in sorted({image.rpartition("/")[0] for image in images}):
        there = {f"{folder}/{name}" for own in _names_in(folder).values() for name in own}
        if left := sorted(filter(is_image_name, there.difference(images))):
            message = f"Images in {folder} without a label in {file.name} are left out: "
            findings.warn("unlisted", left[0], f"{message}{len(left)}, such as {left[0]}.")
