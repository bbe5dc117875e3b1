"""Read a table however it was saved: as delimited text, as JSON or as a workbook.

pandas is imported only when a table is read, so that commands start quickly.
"""

import io
import json
import warnings
import zipfile
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import accumulate, chain, islice
from pathlib import Path
from typing import Any

from spaces.errors import InputError
from trainers.data.limits import MAX_IMAGES, require_at_most
from trainers.data.text_file import check_size, read_text

TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".xlsx")
UNREAD_SUFFIXES = (".parquet", ".arrow", ".feather", ".xls", ".xlsb", ".xlsm", ".ods", ".numbers")
DELIMITERS = ",;\t|"
MAX_TITLES = 50  # rows above the header
MAX_COLUMNS = 20_000
MAX_CELLS = 50 * 10**6
SPARE_COLUMNS = 100  # empty ones, to the right of the header
INVISIBLE = dict.fromkeys(map(ord, "\0\u200b\ufeff"))

Columns = dict[str, list[str]]
Rows = list[tuple[int, list[str]]]  # each with its line
IsHeader = Callable[[str], bool]


def is_table(path: Path) -> bool:
    return path.suffix.lower() in TABLE_SUFFIXES + UNREAD_SUFFIXES and path.is_file()


def read_columns(file: Path, is_header: IsHeader, expected: str) -> tuple[list[int], Columns]:
    """Return each row's line, and the cells under each header.

    Of the first rows, the header has most cells that `is_header`. `expected` describes a good file.
    """
    if file.suffix.lower() in UNREAD_SUFFIXES:
        raise InputError(
            f"The table {file} is of a kind that is not read. Save it as .csv, .xlsx or .jsonl, "
            "or remove it if it holds no labels."
        )
    try:
        if file.suffix.lower() == ".xlsx":
            rows = _workbook_rows(file, is_header)
        elif file.suffix.lower() in (".jsonl", ".ndjson", ".json"):
            rows = _json_rows(file)
        else:
            rows = _delimited_rows(file, is_header)
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}.") from None
    headers = rows[0][1] if rows else []
    # Joined files repeat the header, and a table that was copied from a chat ends in its fence.
    rows = [(line, row) for line, row in rows if row != headers and row[0] != "```"]
    if not rows:
        raise InputError(f"{file} needs {expected}.")
    width = max(place for place, header in enumerate(headers, start=1) if header)
    for line, row in rows:
        if any(row[width:]):
            raise InputError(f"{file}, line {line} has more cells than the header.")
    for header, count in Counter(filter(None, headers)).items():
        if count > 1:
            raise InputError(f"{file} has two columns {header!r}. Remove or rename one.")
    columns = {header: [row[n] for _, row in rows] for n, header in enumerate(headers) if header}
    return [line for line, _ in rows], columns


def _delimited_rows(file: Path, is_header: IsHeader) -> Rows:
    import pandas as pd

    lines = _lines_of(file, read_text(file))
    first = islice((n for n, line in enumerate(lines) if line.strip()), MAX_TITLES + 1)
    guesses = {
        (n, delimiter): lines[n].split(delimiter, MAX_COLUMNS)
        for n in first
        for delimiter in DELIMITERS
    }
    if not guesses:
        return []
    titles, delimiter = max(guesses, key=lambda guess: _as_header(guesses[guess], is_header))
    if not _as_header(guesses[titles, delimiter], is_header):
        titles = min(guesses)[0]
        delimiter = max(DELIMITERS, key=lines[titles].count)
    lines = lines[titles:]
    counts = [line.count(delimiter) + 1 for line in lines]
    _check_shape(file, len(lines), counts[0])
    width = min(max(counts), counts[0] + SPARE_COLUMNS, MAX_CELLS // len(lines))
    try:
        frame = pd.read_csv(
            io.StringIO("\n".join(lines)),
            sep=delimiter,
            names=range(width),
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            engine="python",  # the C one lets a stray quotation mark swallow rows
        )
    except pd.errors.ParserError as error:
        for line, (text, count) in enumerate(zip(lines, counts, strict=True), start=titles + 1):
            if text.count('"') % 2:
                raise InputError(f"{file}, line {line}: check its quotation marks.") from None
            if count > width:
                raise InputError(f"{file}, line {line} has more cells than the header.") from None
        raise InputError(f"{file}: {error}. Check its quotation marks.") from None
    cells = frame.to_numpy(na_value="").tolist()
    heights = (1 + "".join(row).count("\n") for row in cells)
    return _filled(list(accumulate(heights, initial=titles + 1)), cells)


def _workbook_rows(file: Path, is_header: IsHeader) -> Rows:
    tables = {}
    for name, cells in _sheets(file).items():
        rows = _filled(range(1, len(cells) + 1), cells)
        ranks = [_as_header(row, is_header) for _, row in rows[: MAX_TITLES + 1]]
        if ranks:
            tables[name] = (max(ranks)[:1], rows[ranks.index(max(ranks)) :])
    best = max((rank for rank, _ in tables.values()), default=())
    names = [name for name, (rank, _) in tables.items() if rank == best]
    if len(names) > 1:
        raise InputError(
            f"In {file}, each of the sheets {', '.join(names)} could be the table. Join them, or "
            "hide all but one."
        )
    return tables[names[0]][1] if names else []


def _sheets(file: Path) -> dict[str, list[list[str]]]:
    """Return the cells of each sheet that is not hidden."""
    import pandas as pd

    check_size(file)
    try:
        with zipfile.ZipFile(file) as archive:
            check_size(file, sum(member.file_size for member in archive.infolist()))
        # openpyxl warns of the styles and drop-down lists that it does not keep.
        with warnings.catch_warnings(action="ignore"), pd.ExcelFile(file, "openpyxl") as workbook:
            sheets = [sheet for sheet in workbook.book.worksheets if sheet.sheet_state == "visible"]
            for sheet in sheets:
                _check_shape(file, sheet.max_row or 0, sheet.max_column or 0)
            names = [sheet.title for sheet in sheets]
            frames = workbook.parse(names, header=None, dtype=str, na_filter=False)
    except (InputError, OSError, MemoryError):
        raise
    except Exception as error:  # a damaged workbook fails in zipfile, in XML or in openpyxl
        raise InputError(f"{file} is not a readable workbook: {error}. Save it as CSV.") from None
    return {name: frame.to_numpy(object, na_value="").tolist() for name, frame in frames.items()}


def _json_rows(file: Path) -> Rows:
    """Read an object on each line, or one array of objects, whose places then count as lines."""
    whole = read_text(file)
    if whole.lstrip().startswith("["):
        records = dict(enumerate(_parsed(file, 1, whole), start=1))
    else:
        numbered = enumerate(_lines_of(file, whole), start=1)
        records = {line: _parsed(file, line, text) for line, text in numbered if text.strip()}
    for line, record in records.items():
        if not isinstance(record, dict):
            raise InputError(f"{file}, line {line} is not a JSON object.")
    flat = list(map(_with_choices, records.values()))
    headers = list(dict.fromkeys(chain.from_iterable(flat)))
    _check_shape(file, len(flat), len(headers))
    cells = [[_as_cell(record.get(header)) for header in headers] for record in flat]
    return _filled([0, *records], [headers, *cells])


def _parsed(file: Path, line: int, text: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        fault = f"line {line + error.lineno - 1} is not JSON: {error.msg}"
    except (RecursionError, ValueError):
        fault = f"line {line} is nested too deeply, or has too long a number"
    raise InputError(f"{file}, {fault}. Give an object on each line, or one array of objects.")


def _with_choices(record: dict[str, Any]) -> dict[str, Any]:
    """Flatten a task of Label Studio's full export. Leave any other record as it is."""
    try:
        choices = [
            choice
            for annotation in record["annotations"]
            if not annotation.get("was_cancelled")
            for result in annotation["result"]
            for choice in result["value"].get("choices", ())
        ]
        return {**record["data"], "label": choices}
    except (AttributeError, KeyError, TypeError):
        return record


def _as_cell(value: object) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _as_header(row: Sequence[str], is_header: IsHeader) -> tuple[int, ...]:
    """Rank a row by its known headers and then by its width. An empty rank is no header."""
    cells = [cell for cell in row if cell.strip()]
    known = sum(map(is_header, cells))
    return (known, len(cells)) if known and len(cells) > 1 else ()


def _filled(lines: Sequence[int], cells: Sequence[Sequence[str]]) -> Rows:
    rows = ([cell.translate(INVISIBLE).strip() for cell in row] for row in cells)
    return [(line, row) for line, row in zip(lines, rows, strict=False) if any(row)]


def _lines_of(file: Path, text: str) -> list[str]:
    require_at_most(MAX_IMAGES, text.count("\n") - 1, "rows", file)  # before they take memory
    return text.split("\n")


def _check_shape(file: Path, rows: int, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise InputError(f"{file} has {columns:,} columns. The limit is {MAX_COLUMNS:,}.")
    if rows * columns > MAX_CELLS:
        raise InputError(
            f"{file} has {rows:,} rows of {columns:,} columns. The limit is {MAX_CELLS:,} cells."
        )
