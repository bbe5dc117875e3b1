"""Tables as Markdown, CSV, booktabs LaTeX and HTML. In each, a name stays text."""

import csv
import io
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path

from search.render.table import Cell, Number, Table

LONG_TABLE_ROWS = 35
LINE, SHRUNK_LINE = 90, 260  # characters in a line of LaTeX, as it is and scaled down
_CSV_SUFFIXES = ("", " ±95%", " low", " high")
_LATEX = {char: f"\\{char}" for char in "&%$#_{}"} | {char: f"{{{char}}}" for char in "[]*"}
_LATEX |= {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "\n": " ", "\r": " "}
_LATEX |= {"±": r"$\pm$", "–": "--"}


def as_markdown(*blocks: str | Table, padding: str = "") -> str:
    """Write sentences and tables. `padding` goes before each cell."""
    paragraphs = []
    for block in blocks:
        if isinstance(block, str):
            paragraphs.append(_markdown_text(block))
            continue
        marks = {"best": "**%s**", "second": "<u>%s</u>"}
        header, *rows = _cells(block, lambda text: padding + _markdown_text(text), marks)
        rule = ["---" if is_text else "---:" for is_text in block.is_text]
        lines = (f"| {' | '.join(row)} |" for row in [header, rule, *rows])
        paragraphs += [_markdown_text(block.caption), "\n".join(lines)]
    return "\n\n".join(paragraphs) + "\n"


def as_note(blocks: Iterable[str | Table]) -> str:
    """Write the dashboard's note. It gives cells no padding, so numbers would run together."""
    return as_markdown(*blocks, padding="&emsp;")


def _markdown_text(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&$~#!]", r"\\\g<0>", " ".join(text.splitlines()))


def as_csv(table: Table) -> str:
    """Write a table as CSV. A mean and each part of its interval get a column, to stay numbers."""
    headers, columns = [], []
    for header, *cells in zip(table.headers, *table.rows, strict=True):
        fields = [_csv_fields(cell) for cell in cells]
        filled = [part for part in range(len(_CSV_SUFFIXES)) if any(f[part] for f in fields)]
        for part in filled or [0]:
            headers.append(_csv_text(header + _CSV_SUFFIXES[part]))
            columns.append([field[part] for field in fields])
    text = io.StringIO()
    csv.writer(text).writerows([headers, *zip(*columns, strict=True)])
    return text.getvalue()


def _csv_fields(cell: Cell) -> tuple[str, str, str, str]:
    if isinstance(cell, Number):
        return cell.value, cell.half_width, cell.low, cell.high
    return _csv_text(cell) if isinstance(cell, str) else str(cell), "", "", ""


def _csv_text(text: str) -> str:
    """Quote text that starts like a formula, since a spreadsheet would run it."""
    return f"'{text}" if text.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r")) else text


def as_html(template: str, **values: object) -> str:
    import jinja2  # the terminal has no need of it

    loader = jinja2.PackageLoader(__package__, ".")
    templates = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    return templates.get_template(template).render(values)


def as_latex(table: Table, label: str) -> str:
    """Write one float that shrinks to the line. What would get too small runs over pages."""
    caption = rf"\caption{{{latex_text(table.caption)}}}\label{{{label}}}"
    if len(table.rows) <= LONG_TABLE_ROWS and len(table.blocks(SHRUNK_LINE)) == 1:
        kinds, body = _tabular(table, range(len(table.headers)))
        lines = [r"\begin{table}[htbp]", r"\centering", caption, r"\smallskip"]
        lines += [r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"]
        lines += [rf"\begin{{tabular}}{{{kinds}}}", *body, r"\end{tabular}}", r"\end{table}"]
        return "\n".join([*lines, ""])

    lines = []
    for block in table.blocks(LINE):
        kinds, body = _tabular(table, block)
        # Every longtable takes a number, and these are one table.
        opening = [rf"\begin{{longtable}}{{{kinds}}}"]
        opening = [r"\addtocounter{table}{-1}", *opening] if lines else [*opening, caption + r" \\"]
        lines += [*opening, *body, r"\end{longtable}"]
    return "\n".join([r"{\small", *lines, "}", ""])


def latex_label(dataset: str, name: str) -> str:
    """Name a table so that it outlasts a new run, and differs from another dataset's."""
    return "tab:" + "-".join(re.findall(r"[a-z0-9]+", f"{Path(dataset).name} {name}".lower()))


def _tabular(table: Table, places: Collection[int]) -> tuple[str, list[str]]:
    """Return these columns' specification, and their lines between the rules."""
    cells = _cells(table, latex_text, {"best": r"\textbf{%s}", "second": r"\underline{%s}"})
    plain, is_text = [table.headers, *table.rows], table.is_text
    kinds = "".join(
        "r" if not is_text[n] else "p{6cm}" if any(len(str(row[n])) > 40 for row in plain) else "l"
        for n in places
    )
    head, *body = (" & ".join(row[n] for n in places) + r" \\" for row in cells)
    return kinds, [r"\toprule", head, r"\midrule", *body, r"\bottomrule"]


def latex_document(names: list[str]) -> str:
    packages = [r"\usepackage[margin=2cm]{geometry}", r"\usepackage{booktabs,graphicx,longtable}"]
    inputs = [rf"\input{{{name}}}" for name in names]
    return "\n".join(
        [r"\documentclass{article}", *packages, r"\begin{document}", *inputs, r"\end{document}", ""]
    )


def latex_text(text: str) -> str:
    return text.translate(str.maketrans(_LATEX))


def _cells(
    table: Table, escaped: Callable[[str], str], forms: Mapping[str, str]
) -> list[list[str]]:
    """Return the headers and the rows as escaped text, with each marked cell in its form."""

    def written(cell: Cell) -> str:
        text = escaped(str(cell))
        return forms[cell.mark] % text if isinstance(cell, Number) and cell.mark else text

    return [list(map(written, row)) for row in [table.headers, *table.rows]]
