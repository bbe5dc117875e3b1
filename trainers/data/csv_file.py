"""Read a CSV file however it was saved: with any common delimiter, and with titles above it."""

import csv
import re
from collections.abc import Callable
from pathlib import Path

from spaces.errors import InputError
from trainers.data.session_lists import read_lines

DELIMITERS = ",;\t"
MAX_TITLES = 10  # lines above the header

Columns = dict[str, list[str]]


def read_columns(
    file: Path, is_key: Callable[[str], bool], expected: str
) -> tuple[list[int], Columns]:
    """Return each row's line, and the cells under each header.

    The header is the first line with a cell that `is_key`. `expected` describes a good file.
    """

    def is_header(line: str) -> bool:
        cells = re.split(f"[{DELIMITERS}]", line)
        return len(cells) > 1 and any(map(is_key, cells))

    numbered = read_lines(file, strip=False) or [(1, "")]
    titles = next((n for n, (_, line) in enumerate(numbered[:MAX_TITLES]) if is_header(line)), 0)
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
        raise InputError(f"{file} needs {expected}.")
    (_, headers), *rows = rows
    for line, row in rows:
        if any(row[len(headers) :]):
            raise InputError(f"{file}, line {line} has more cells than the header.")
        row.extend([""] * len(headers))
    if twice := [header for header in headers if header and headers.count(header) > 1]:
        raise InputError(f"{file} has two columns {twice[0]!r}. Remove or rename one.")
    columns = {header: [row[n] for _, row in rows] for n, header in enumerate(headers) if header}
    return [line for line, _ in rows], columns
