"""Tables as Markdown, CSV and HTML. In each, a name stays text."""

import csv
import io
import re
import textwrap
from collections.abc import Iterable

from search.render.table import Cell, Number, Table
from search.text import printable

_MARKS = {"best": "**%s**", "second": "<u>%s</u>"}
_CSV_SUFFIXES = ("", " ±95%", " low", " high")


def as_markdown(*blocks: str | Table, padding: str = "") -> str:
    """Write sentences and tables. `padding` goes before each cell."""
    paragraphs = []
    for block in blocks:
        if isinstance(block, str):
            paragraphs.append(_markdown_text(block))
            continue
        header, *rows = (
            [_markdown_cell(cell, padding) for cell in row] for row in [block.headers, *block.rows]
        )
        rule = ["---" if is_text else "---:" for is_text in block.is_text]
        lines = (f"| {' | '.join(row)} |" for row in [header, rule, *rows])
        paragraphs += [_markdown_text(block.caption), "\n".join(lines)]
    return "\n\n".join(paragraphs) + "\n"


def as_note(blocks: Iterable[str | Table]) -> str:
    """Write the dashboard's note. It gives cells no padding, so numbers would run together."""
    return as_markdown(*blocks, padding="&emsp;")


def _markdown_text(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&$~#!]", r"\\\g<0>", " ".join(text.splitlines()))


def as_csv(table: Table, note: str = "") -> str:
    """Write a table as CSV. A mean and each part of its interval get a column, to stay numbers.

    CSV has no caption, so a `note` stands in a last column, in each row that was measured here.
    """
    headers, columns = [], []
    for header, *cells in zip(table.headers, *table.rows, strict=True):
        fields = [_csv_fields(cell) for cell in cells]
        filled = [part for part in range(len(_CSV_SUFFIXES)) if any(f[part] for f in fields)]
        for part in filled or [0]:
            headers.append(_csv_text(header + _CSV_SUFFIXES[part]))
            columns.append([field[part] for field in fields])
    if note:
        headers.append("note")
        columns.append([_csv_text(note)] * (len(table.rows) - table.cited) + [""] * table.cited)
    text = io.StringIO()
    csv.writer(text).writerows([headers, *zip(*columns, strict=True)])
    return text.getvalue()


def _csv_fields(cell: Cell) -> tuple[str, str, str, str]:
    if isinstance(cell, Number):
        return cell.value, cell.half_width, cell.low, cell.high
    return _csv_text(cell) if isinstance(cell, str) else str(cell), "", "", ""


def _csv_text(text: str) -> str:
    """Quote text that starts like a formula, since a spreadsheet would run it."""
    text = printable(text, keep="\t\n")  # CSV is shown in terminals too
    return f"'{text}" if text.lstrip(" ").startswith(("=", "+", "-", "@", "\t")) else text


def as_shell(caption: str, parts: Iterable[tuple[str, str]]) -> str:
    """Write titled commands as a script. A title stays in its comment, whatever it holds."""
    lines = [f"# {line}" for line in textwrap.wrap(caption, 98)]
    for title, commands in parts:
        lines += ["", f"# {' '.join(title.split())}", commands]
    return "\n".join([*lines, ""])


def as_html(template: str, **values: object) -> str:
    import jinja2  # the terminal has no need of it

    loader = jinja2.PackageLoader(__package__, ".")
    templates = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    return templates.get_template(template).render(values)


def _markdown_cell(cell: Cell, padding: str) -> str:
    text = padding + _markdown_text(str(cell))
    return _MARKS[cell.mark] % text if isinstance(cell, Number) and cell.mark else text
