"""A table as Markdown, CSV and booktabs LaTeX. In each, a name stays text."""

import csv
import io
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from search.render.content import Table
from search.render.formatting import as_cell

LONG_TABLE_ROWS = 35
LINE, SHRUNK_LINE = 90, 260  # characters in a line of LaTeX, as it is and scaled down
_NUMBER = r"[+-]?\d+(?:\.\d+)?(?:e[+-]?\d+)?"
_NUMBERS = re.compile(
    rf"–|(?P<mean>{_NUMBER})?(?: ± (?P<half>{_NUMBER}))?"
    rf"(?:(?:^| \()(?P<low>{_NUMBER})(?: to |–)(?P<high>{_NUMBER})\)?)?"
)
_PARTS = {"mean": "", "half": " ±95%", "low": " low", "high": " high"}
_LATEX = {char: f"\\{char}" for char in "&%$#_{}"} | {char: f"{{{char}}}" for char in "[]*"}
_LATEX |= {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "\n": " ", "\r": " "}
_LATEX |= {"±": r"$\pm$", "–": "--"}


def as_markdown(table: Table) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&$~#!]", r"\\\g<0>", " ".join(text.splitlines()))

    header, *rows = _cells(table, escaped, {"best": "**%s**", "second": "<u>%s</u>"})
    rule = ["---" if is_text else "---:" for is_text in table.is_text]
    lines = (f"| {' | '.join(row)} |\n" for row in [header, rule, *rows])
    return f"{escaped(table.caption)}\n\n{''.join(lines)}"


def as_csv(table: Table) -> str:
    """Write a table as CSV. A mean and each part of its interval get a column, to stay numbers."""
    grid, columns = table.for_csv or table.grid, list[list[object]]()
    for is_text, (header, *cells) in zip(
        table.is_text, zip(grid.headers, *grid.rows, strict=True), strict=True
    ):
        found = [] if is_text else [_NUMBERS.fullmatch(cell) for cell in cells]
        if not (found and all(found)):
            columns.append([*map(as_cell, [header, *cells])])
            continue
        parts = {
            header + suffix: [(match[part] or "").lstrip("+") for match in found if match]
            for part, suffix in _PARTS.items()
        }
        filled = [name for name, numbers in parts.items() if any(numbers)]
        columns += [[as_cell(name), *parts[name]] for name in filled or [header]]
    text = io.StringIO()
    csv.writer(text).writerows(zip(*columns, strict=True))
    return text.getvalue()


def as_latex(table: Table, label: str) -> str:
    """Write one float that shrinks to the line. What would get too small runs over pages."""
    caption = rf"\caption{{{latex_text(table.caption)}}}\label{{{label}}}"
    if len(table.grid.rows) <= LONG_TABLE_ROWS and len(table.blocks(SHRUNK_LINE)) == 1:
        kinds, body = _tabular(table, range(len(table.grid.headers)))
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


def _tabular(table: Table, places: Sequence[int]) -> tuple[str, list[str]]:
    """Return these columns' specification, and their lines between the rules."""
    cells = _cells(table, latex_text, {"best": r"\textbf{%s}", "second": r"\underline{%s}"})
    plain, is_text = [table.grid.headers, *table.grid.rows], table.is_text
    kinds = "".join(
        "r" if not is_text[n] else "p{6cm}" if any(len(row[n]) > 40 for row in plain) else "l"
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
    return [
        [forms.get(table.marks.get((r, c), ""), "%s") % escaped(cell) for c, cell in enumerate(row)]
        for r, row in enumerate([table.grid.headers, *table.grid.rows], start=-1)
    ]
