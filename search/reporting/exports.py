"""A table as Markdown, CSV and booktabs LaTeX. In each, a name stays text."""

import csv
import io
import re
from collections.abc import Callable, Mapping

from search.reporting.content import Table
from search.reporting.formatting import as_cell, interval_parts

LONG_TABLE_ROWS = 35
_LATEX = {char: f"\\{char}" for char in "&%$#_{}"} | {char: f"{{{char}}}" for char in "[]*"}
_LATEX |= {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "\n": " ", "\r": " "}
_LATEX |= {"±": r"$\pm$", "–": "--"}


def as_markdown(table: Table) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&$~#!]", r"\\\g<0>", " ".join(text.splitlines()))

    header, *rows = _cells(table, escaped, {"best": "**%s**", "second": "<u>%s</u>"})
    rule = ["---"] * table.text_columns + ["---:"] * (len(header) - table.text_columns)
    lines = (f"| {' | '.join(row)} |\n" for row in [header, rule, *rows])
    return f"{escaped(table.caption)}\n\n{''.join(lines)}"


def as_csv(table: Table) -> str:
    """Write a table as CSV. A mean and its interval get a column each, to stay numbers."""
    columns = []
    for place, (header, *cells) in enumerate(
        zip(table.grid.headers, *table.grid.rows, strict=True)
    ):
        if place < table.text_columns:
            columns.append([header, *cells])
            continue
        means, *parts = zip(*map(interval_parts, cells or [""]), strict=True)
        named = zip(("±95%", "low", "high"), parts, strict=True)
        columns += [[header, *means], *([f"{header} {n}", *own] for n, own in named if any(own))]
    text = io.StringIO()
    csv.writer(text).writerows(map(as_cell, row) for row in zip(*columns, strict=False))
    return text.getvalue()


def as_latex(table: Table) -> str:
    header, *rows = _cells(table, latex_text, {"best": r"\textbf{%s}", "second": r"\underline{%s}"})
    widths = [
        max(map(len, column)) for column in zip(table.grid.headers, *table.grid.rows, strict=True)
    ]
    kinds = "".join(
        "r" if i >= table.text_columns else "p{6cm}" if w > 40 else "l"
        for i, w in enumerate(widths)
    )
    head, *body = (" & ".join(row) + r" \\" for row in [header, *rows])
    caption = rf"\caption{{{latex_text(table.caption)}}}"
    if len(rows) > LONG_TABLE_ROWS:
        opening, closing = (
            [rf"\begin{{longtable}}{{{kinds}}}", caption + r" \\"],
            [r"\end{longtable}"],
        )
    else:
        opening = [r"\begin{table}[htbp]", r"\centering", caption, r"\smallskip"]
        opening += [
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{kinds}}}",
        ]
        closing = [r"\end{tabular}}", r"\end{table}"]
    return "\n".join(
        [*opening, r"\toprule", head, r"\midrule", *body, r"\bottomrule", *closing, ""]
    )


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
    return [
        [forms.get(table.marks.get((r, c), ""), "%s") % escaped(cell) for c, cell in enumerate(row)]
        for r, row in enumerate([table.grid.headers, *table.grid.rows], start=-1)
    ]
