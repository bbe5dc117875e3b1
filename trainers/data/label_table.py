"""A table of labels: a row for each image, with its path, its label and perhaps its split."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from itertools import zip_longest
from pathlib import Path

from spaces.errors import InputError
from trainers.data.findings import Findings, OtherColumns, Part
from trainers.data.label_cells import are_marks, is_missing
from trainers.data.limits import MAX_CLASSES, require_at_most
from trainers.data.listing import UNSUPPORTED_SUFFIXES, file_name, report_unsupported
from trainers.data.session_lists import plain_path
from trainers.data.split_names import SplitName, split_named
from trainers.data.table_columns import (
    PATH_HEADERS,
    SUGGESTED_HEADER,
    Rows,
    as_rows,
    has_label_header,
    is_headed,
    is_known_header,
    splits_by_folder,
    take_column,
    take_labels,
)
from trainers.data.table_file import UNREAD_SUFFIXES, Columns, is_table, read_columns
from trainers.data.table_groups import group_named, refuse_groups_as_labels
from trainers.data.table_images import Listing, Wanted, find_files, names_in, report_unlisted

TABLE_NAMES = ("metadata", "labels", "_classes")
MAX_UNASKED_BYTES = 20 * 10**6  # of a table that is read only in case it holds the labels
EXPECTED = "a header such as path,label, and a row for each image"

Table = dict[SplitName, dict[str, list[str]]]  # each split's files, by class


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
                if not (is_small and overrules_folders(file, place, Findings())):
                    continue
                if not _is_of_a_report(read_columns(file, is_known_header, EXPECTED)[1]):
                    return file
    return None


def _is_of_a_report(columns: Columns) -> bool:
    """Such a table lists a few images to correct, and not all that there are."""
    return any(is_headed(header, SUGGESTED_HEADER) for header in columns)


def overrules_folders(file: Path, place: Path, findings: Findings) -> bool:
    """Tell whether a table labels the images in `place`, whose folders then only store them."""
    if not findings.is_careful:
        return False
    try:
        lines, columns = read_columns(file, is_known_header, EXPECTED)
    except InputError:
        if file.stem.lower() == "metadata":
            raise
        return False  # labels.csv may be a mere list of the classes
    if len(columns) < 3 and not has_label_header(columns):  # such as the classes' id and name
        return False
    paths = list(map(plain_path, take_column(file, columns, PATH_HEADERS, "path") or []))
    if not paths or not (has_label_header(columns) or (len(columns) > 1 and are_marks(columns))):
        return False
    try:
        files = find_files(file, Wanted(None), paths, cache(names_in))
    except InputError:
        return False
    rows = zip(paths, take_labels(file, lines, columns, Findings(), "train"), strict=True)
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
    lines, columns = read_columns(file, is_known_header, EXPECTED)
    is_of_a_report, names_its_labels = _is_of_a_report(columns), has_label_header(columns)
    rows = as_rows(file, lines, columns, findings, default)
    require_at_most(MAX_CLASSES, len(set(rows.labels) - {""}), "classes", file)
    listing = cache(names_in)
    images = _images_of(file, rows, default, listing, findings.is_careful)
    if findings.is_careful and not names_its_labels and len(columns) == 1:
        refuse_groups_as_labels(file, columns, images, findings.known_classes)
    if is_of_a_report:
        findings.corrected |= dict.fromkeys(images.values())
    findings.other_columns.append(OtherColumns(file, images, columns))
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
            findings.table_groups[image] = group_named(group)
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
    found = dict(zip(lines, splits_by_folder(file, lines, paths, labels) or (), strict=False))
    return [found.get(line, default) for line in rows.lines]


def _are_classes(folders: Sequence[str], labels: Sequence[str]) -> bool:
    """Folders are classes if each has a label of its own, or if most are named after one."""
    names = set(map(str.casefold, folders))
    if 2 * len(names & set(map(str.casefold, labels))) > len(names):
        return True
    return len(set(zip(folders, labels, strict=True))) == len(set(folders)) == len(set(labels))
