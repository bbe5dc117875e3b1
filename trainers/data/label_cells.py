"""What a table's cells say of an image: one label, none, or several."""

import ast
import json
import re
import unicodedata
from collections.abc import Sequence, Set
from contextlib import suppress
from pathlib import Path

from spaces.errors import InputError
from trainers.data.cell_text import label_in
from trainers.data.class_names import meant_as_classes
from trainers.data.table_file import Columns

# As people, R, pandas, databases and spreadsheets write it. `none` and `unknown` are real classes.
MISSING = (
    r"[-–—?.\s]*|#?n[/.]?a\.?|#n/a n/a|<na>|-?nan|\(?null\)?|\\n|\((blank|empty)\)"
    r"|#[\w/]+[!?]|#(nv|\w/\w)"  # a spreadsheet's errors, in any language
    r"|(no|not|un)[ _-]?label(l?ed)?|undefined|tbd|to[ -]?do"
    r"|-1(\.0+)?"  # in scikit-learn and in Hugging Face's datasets
)
MARKED = r"1([.,]0+)?(e\+0+)?|true|yes|x"
UNMARKED = r"0([.,]0+)?(e\+0+)?|false|no|"
JOINER = r"\s+(?:and|or)\s+|\s*[;|,+/&]\s*|\s+"
MAX_JOINED_LENGTH = 300  # a longer cell is prose, and would be slow to try at every space


def is_missing(cell: str) -> bool:
    return bool(re.fullmatch(MISSING, cell, re.IGNORECASE))


def are_marks(columns: Columns) -> bool:
    """Tell whether each cell only says yes or no, as with a column for each class."""
    cells = set().union(*columns.values())
    return all(re.fullmatch(f"{MARKED}|{UNMARKED}", cell, re.IGNORECASE) for cell in cells)


def refuse_stray_among_marks(file: Path, lines: Sequence[int], columns: Columns) -> None:
    """Name the first cell that spoils what looks like a column for each class."""
    marks = {cell for cell in set().union(*columns.values()) if are_marks({"": [cell]})}
    written = ([cell in marks for cell in cells if cell] for cells in columns.values())
    if sum(2 * sum(are_so) > len(are_so) for are_so in written) < 2:
        return
    for header, cells in columns.items():
        for line, cell in zip(lines, cells, strict=True):
            if cell not in marks:
                raise InputError(
                    f"{file} seems to have a column for each class, but line {line} has "
                    f"{cell[:60]!r} under {header!r}, and not 1 or 0. Correct it, remove that "
                    "column, or head the one with the labels 'label'."
                )


def marked_headers(columns: Columns) -> list[list[str]]:
    cells = set().union(*columns.values())
    marked = {cell for cell in cells if re.fullmatch(MARKED, cell, re.IGNORECASE)}
    return [
        [header for header, cell in zip(columns, row, strict=True) if cell in marked]
        for row in zip(*columns.values(), strict=True)
    ]


def labels_in(
    file: Path, lines: Sequence[int], cells: Sequence[str], classes: Set[str]
) -> list[list[str]]:
    """Return each cell's labels. Text is several if it joins labels that other cells have."""
    listed: dict[str, list[str]] = {}
    for line, cell in zip(lines, cells, strict=True):
        if cell not in listed:
            text = cell if cell in classes else label_in(cell)
            listed[cell] = [text] if text in classes else _listed(text, f"{file}, line {line}")
    known = {name.casefold() for names in listed.values() for name in names if not is_missing(name)}
    known |= set(filter(str.isdigit, classes))  # so that 2.0 is the model's 2
    found = {
        cell: [part for name in names for part in _parts(name, known)]
        for cell, names in listed.items()
    }
    found |= {cell: names for cell, names in listed.items() if classes >= set(names)}
    return [found[cell] for cell in cells]


def one_each(
    file: Path, lines: Sequence[int], rows: Sequence[Sequence[str]], classes: Set[str]
) -> list[str]:
    """Return each row's only label, which is empty if it has none."""
    every = set().union(*rows)
    marks = set(filter(is_missing, every)).difference(classes)
    present = (every - marks) | meant_as_classes(marks, every - marks)
    named = [[name for name in dict.fromkeys(row) if name in present] for row in rows]
    if several := [place for place, names in enumerate(named) if len(names) > 1]:
        raise InputError(
            f"{file}, line {lines[several[0]]} has several labels: {', '.join(named[several[0]])}. "
            f"An image can have only one. Rows like it: {len(several)}. Choose one label for each, "
            "or join the words with _ if they name a class of its own."
        )
    return [unicodedata.normalize("NFC", "".join(names)) for names in named]


def _listed(cell: str, place: str) -> list[str]:
    """Unpack a list, as JSON, Python and Label Studio write one into a cell."""
    value: object = cell
    for parse in (ast.literal_eval, json.loads) if cell.startswith(("[", "{")) else ():
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            value = parse(cell)
    if isinstance(value, dict):
        value = value.get("choices", value)
    names = value if isinstance(value, list | set) else [value]
    if not all(isinstance(name, str | int | float) for name in names):
        raise InputError(f"{place}: the label {cell[:60]!r} is not a class's name.")
    return [str(name).strip() for name in names]


def _parts(name: str, known: Set[str]) -> list[str]:
    if name.endswith(".0") and name[:-2].isdigit() and name[:-2] in known:
        return [name[:-2]]  # as pandas writes whole numbers beside gaps
    if len(name) > MAX_JOINED_LENGTH or is_missing(name):
        return [name]
    # These two signs are hardly ever part of a name, so one known label is enough.
    parts = re.split(r"\s*[;|]\s*", name)
    if len(parts) > 1 and not known.isdisjoint(map(str.casefold, parts)):
        return parts
    before: dict[int, list[str]] = {0: []}  # the known labels that lead up to a place
    for joiner in re.finditer(f"{JOINER}|$", name):
        for start in list(before):
            part = name[start : joiner.start()]
            if part != name and part.casefold() in known:
                before[joiner.end()] = [*before[start], part]
    joined = before.get(len(name), [name])
    return joined if len(set(joined)) > 1 else [name]  # `bora bora` is one name
