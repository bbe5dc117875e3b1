"""Tables as booktabs LaTeX. None is scaled: cells wrap, and columns go on in another block."""

import math
import re
import textwrap
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import starmap
from pathlib import Path

from search.render.formatting import BREAKS
from search.render.latex_text import declarations, latex_text
from search.render.table import Cell, Number, Table, Widths

# Lengths are in points. The page is article's own on A4, which is narrower than a journal's.
LINE_WIDTH, PAGE_HEIGHT = 345, 590
GAP, LEADING, CAPTION_LEADING = 5, 9, 12
RULES, ROW_GAP = 22, 2  # what a block's rules take, and what follows a row of several lines
CAPTION_LINE = 72  # characters
STYLE = rf"\fontsize{{8}}{{{LEADING}}}\selectfont\setlength{{\tabcolsep}}{{{GAP / 2}pt}}"
STACK = r"\def\stack#1{\begin{tabular}[t]{@{}r@{}}#1\end{tabular}}"
LEAST = r"\def\least#1#2{\dimexpr\ifdim#1<#2 #1\else#2\fi\relax}"
MARKS = {"best": r"\textbf{%s}", "second": r"\underline{%s}"}
# At least the widths of Computer Modern at 8 points, with bold digits.
WIDTHS = {r"[ .,:;il]": 2.8, r"[()fjrt-]": 3.5, r"[\d–a-ln-vx-z_]": 4.9, r"[^MW]": 7.1}
WIDEST = 8.8


def as_latex(table: Table, label: str) -> str:
    """Write a float, and as many more under the same number as the table needs to fit pages."""
    table = _compact(table)
    caption = rf"\caption{{{latex_text(table.caption)}}}\label{{{label}}}"
    lines = []
    for tabulars in _pages(table):
        lines += [r"\begin{table*}[tp]", r"\centering", caption, STYLE, STACK, LEAST]
        for tabular in tabulars:
            lines += [r"\par\medskip", *tabular]
        lines.append(r"\end{table*}")
        caption = r"\addtocounter{table}{-1}\caption[]{Continued.}"
    return "\n".join([*lines, ""])


def latex_label(dataset: str, name: str) -> str:
    """Name a table so that it outlasts a new run, and differs from another dataset's."""
    return "tab:" + "-".join(re.findall(r"[a-z0-9]+", f"{Path(dataset).name} {name}".lower()))


def latex_document(tables: Mapping[str, str]) -> str:
    """Write a document that inputs these files, given by their names and their text."""
    return "\n".join(
        [
            r"\documentclass[a4paper]{article}",
            r"\usepackage[margin=2cm]{geometry}",
            r"\usepackage{array,booktabs}",
            r"\extrafloats{1000}",
            *declarations("".join(tables.values())),
            r"\begin{document}",
            *(rf"\input{{{name}}}" for name in tables),
            r"\end{document}",
            "",
        ]
    )


def _compact(table: Table) -> Table:
    """Return the table with its numbers in the form that takes the least room."""
    every, divide = range(len(table.headers)), table.divide or 0
    table = _respelled(table, every, lambda number: re.sub(r"(?<!e)-", "−", number.text))
    if divide and len(_blocks(table)) > 1:
        means = _respelled(table, every[: divide - 1], lambda number: number.text.split()[0])
        if means != table:
            table = means.noted(f"The intervals before {table.headers[divide - 1]} are left out.")

    def stacked(number: Number) -> str:
        return number.text.replace(" ± ", "\n±").replace(" (", "\n(")

    return min(table, _respelled(table, every[divide:], stacked), key=lambda t: len(_blocks(t)))


def _respelled(table: Table, places: range, text_of: Callable[[Number], str]) -> Table:
    def respelled(place: int, cell: Cell) -> Cell:
        if place in places and isinstance(cell, Number):
            return replace(cell, text=text_of(cell))
        return cell

    return replace(table, rows=[list(starmap(respelled, enumerate(row))) for row in table.rows])


def _blocks(table: Table) -> list[Widths]:
    return table.blocks(LINE_WIDTH, _width, GAP, BREAKS)


def _pages(table: Table) -> list[list[list[str]]]:
    """Deal the blocks out to pages. One that is taller than a page is cut between rows."""
    pages: list[list[list[str]]] = [[]]
    room = PAGE_HEIGHT - CAPTION_LEADING * (2 + len(table.caption) // CAPTION_LINE)
    for block in _blocks(table):
        header = RULES + _height(table.headers, block)
        heights = [_height(row, block) for row in table.rows]
        is_cut = header + sum(heights) > PAGE_HEIGHT - 2 * CAPTION_LEADING
        first = 0
        while first < len(heights) or not (heights or pages[-1]):
            needed = header + sum(heights[first : first + 1] if is_cut else heights)
            if pages[-1] and needed > room:
                pages.append([])
                room = PAGE_HEIGHT - 2 * CAPTION_LEADING
            end = first + 1
            while end < len(heights) and header + sum(heights[first : end + 1]) <= room:
                end += 1
            pages[-1].append(list(_tabular(table, block, range(len(heights))[first:end])))
            room -= header + sum(heights[first:end])
            first = end
    return pages


def _tabular(table: Table, block: Widths, rows: range) -> Iterator[str]:
    def line(cells: Sequence[Cell]) -> str:
        written = (_cell(cells[n], width, table.is_text[n]) for n, width in block.items())
        return " & ".join(written) + r" \\"

    yield rf"\begin{{tabular}}{{@{{}}{_column_types(table, block)}@{{}}}}"
    yield from (r"\toprule", line(table.headers))
    for number in rows:
        if number in (rows[0], len(table.rows) - table.cited):
            yield r"\midrule"
        elif _height(table.rows[number - 1], block) > LEADING:
            yield rf"\addlinespace[{ROW_GAP}pt]"
        yield line(table.rows[number])
    yield from (r"\bottomrule", r"\end{tabular}")


def _column_types(table: Table, block: Widths) -> str:
    """Let the columns that wrap share what the others leave of the document's own line."""
    types = {place: "l" if table.is_text[place] else "r" for place in block}
    full = {n: max(_width(str(row[n])) for row in [table.headers, *table.rows]) for n in block}
    wrapping = {n: width for n, width in block.items() if table.is_text[n] and full[n] > width}
    taken = sum(block.values()) - sum(wrapping.values()) + GAP * (len(block) - 1)
    for place, width in wrapping.items():
        share = math.floor(1000 * width / sum(wrapping.values())) / 1000
        length = rf"\least{{{share:g}\dimexpr\linewidth-{taken}pt\relax}}{{{full[place]}pt}}"
        types[place] = rf">{{\raggedright\arraybackslash}}p{{{length}}}"
    return "".join(types.values())


def _cell(cell: Cell, width: int, is_text: bool) -> str:
    if isinstance(cell, Number):
        first, *below = map(latex_text, cell.text.split("\n"))
        return _stack([MARKS[cell.mark] % first if cell.mark else first, *below])
    if is_text:
        return _breakable(str(cell), width)
    return _stack(list(map(latex_text, _lines(str(cell), width))))


def _stack(lines: list[str]) -> str:
    joined = r"\\".join(lines)
    return rf"\stack{{{joined}}}" if len(lines) > 1 else joined


def _breakable(text: str, width: int) -> str:
    """Escape text, and let a word that is wider than its column break."""
    return " ".join(r"\allowbreak{}".join(map(latex_text, _pieces(w, width))) for w in text.split())


def _pieces(word: str, width: int) -> list[str]:
    if _width(word) <= width:
        return [word]
    safe = max(1, int(width / WIDEST))
    parts = filter(None, BREAKS.split(unicodedata.normalize("NFC", word)))
    return [p for part in parts for p in textwrap.wrap(part, safe if _width(part) > width else 999)]


def _lines(text: str, width: int) -> list[str]:
    """Wrap text as TeX will, to know its height."""
    lines = [""]
    for word in text.split():
        for number, piece in enumerate(_pieces(word, width)):
            longer = lines[-1] + (" " if lines[-1] and not number else "") + piece
            lines[-1:] = [longer] if _width(longer) <= width else [lines[-1], piece]
    return lines


def _height(cells: Sequence[Cell], block: Widths) -> int:
    def count(cell: Cell, width: int) -> int:
        return (
            1 + cell.text.count("\n") if isinstance(cell, Number) else len(_lines(str(cell), width))
        )

    lines = max(count(cells[place], width) for place, width in block.items())
    return LEADING * lines + (ROW_GAP if lines > 1 else 0)


def _width(text: str) -> int:
    return max(math.ceil(sum(map(_character_width, line))) for line in text.split("\n"))


@cache
def _character_width(character: str) -> float:
    if declarations(character):  # it is printed as its code
        return len("[U+0000]") * 5
    return next((w for group, w in WIDTHS.items() if re.match(group, character)), WIDEST)
