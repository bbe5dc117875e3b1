"""The groups that a table gives to images whose classes are their folders."""

import unicodedata
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from itertools import zip_longest
from pathlib import Path

from spaces.errors import InputError
from trainers.data.cell_text import path_in
from trainers.data.findings import Findings, OtherColumns, UnmatchedTable
from trainers.data.label_cells import is_missing
from trainers.data.split_names import split_named
from trainers.data.table_columns import (
    GROUP_HEADERS,
    PATH_HEADERS,
    find_subjects,
    is_headed,
    is_known_header,
    take_column,
)
from trainers.data.table_file import Columns, read_columns
from trainers.data.table_images import Wanted, find_files, names_in


def read_groups(file: Path, findings: Findings) -> None:
    if any(file == table for table, _, _ in (*findings.other_columns, *findings.unmatched_tables)):
        return
    try:
        whole = read_columns(file, is_known_header, "")[1]
    except InputError as error:
        if file.stem.lower() == "metadata":  # labels.csv may be a mere list of the classes
            findings.unmatched_tables.append(UnmatchedTable(file, None, str(error)))
        return
    try:
        paths = _paths(file, columns := dict(whole))
        found = find_files(file, Wanted(None), paths, cache(names_in))
    except InputError as error:
        findings.unmatched_tables.append(UnmatchedTable(file, whole, str(error)))
        return
    images = [found[path] for path in paths]
    groups = find_subjects(file, columns, _class_folders(images), findings, GROUP_HEADERS)
    findings.table_groups.update(zip(images, map(group_named, groups or ()), strict=False))
    findings.other_columns.append(OtherColumns(file, dict(enumerate(images)), columns))


def group_named(cell: str) -> str:
    return "" if is_missing(cell) else unicodedata.normalize("NFC", cell).casefold()


def refuse_groups_as_labels(
    file: Path, columns: Columns, images: Mapping[int, str], known_classes: Collection[str]
) -> None:
    """A table's only other column holds its labels, unless the folders may as well."""
    ((header, cells),) = columns.items()
    names, folders = [cells[row] for row in images], _class_folders(list(images.values()))
    lie_in_folders = len(set(zip(names, folders, strict=True))) == len(set(names))
    are_subjects = is_headed(header, *GROUP_HEADERS) and set(names).isdisjoint(known_classes)
    if are_subjects and lie_in_folders and 1 < len(set(folders)) < len(set(names)):
        raise InputError(
            f"In {file}, the classes could be the column {header!r} or the images' folders. Head "
            "that column 'label', or add a column 'label' with the folders' names."
        )


def _paths(file: Path, columns: Columns) -> list[str]:
    if not (cells := take_column(file, columns, PATH_HEADERS, "path")):
        raise InputError("It has no column 'path'.")
    return list(map(path_in, cells))


def _class_folders(images: Sequence[str]) -> Sequence[str]:
    """Return each image's outermost folder that tells it from others, and names no split."""
    folders = ([n for n in Path(image).parent.parts if not split_named(n)] for image in images)
    levels = zip_longest(*folders, fillvalue="")
    return next((level for level in levels if len(set(level) - {""}) > 1), [""] * len(images))
