"""Draw sentences and tables in the terminal, or a table as CSV."""

from collections.abc import Iterable
from dataclasses import dataclass

import rich.table
from rich import box
from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult

from search.render.exports import as_csv
from search.render.table import Table, Widths
from search.render.terminal import printing, show
from search.text import printable

Block = str | list[str] | Table  # a list holds the lines of one paragraph


def show_blocks(*blocks: Block) -> None:
    show(*render(*blocks).renderables)


def render(*blocks: Block) -> Group:
    parts: list[RenderableType] = []
    for block in blocks:
        if isinstance(block, Table):
            parts += ["", block.caption] if block.caption else []
            parts += ["", _Fitted(block)]
        else:
            parts += ["", block] if isinstance(block, str) else ["", *block]
    return Group(*parts[1:])


def show_csv(table: Table, note: str = "") -> None:
    with printing():
        print(as_csv(table, note), end="")


def show_in_parts(parts: Iterable[Table], no_rows: Table, is_csv: bool) -> None:
    """Print one table whose rows are still being computed."""
    parts = iter(parts)
    (show_csv if is_csv else show_blocks)(next(parts, no_rows))
    for part in parts:
        if is_csv:
            with printing():
                print(as_csv(part).partition("\n")[2], end="")
        else:
            show(_Fitted(part, is_continued=True))


@dataclass(frozen=True)
class _Fitted:
    """A table in as many blocks as the terminal's width needs."""

    table: Table
    is_continued: bool = False  # then only several blocks need their headers again

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        blocks = self.table.blocks(options.max_width, lambda text: cell_len(printable(text)))
        has_header = len(blocks) > 1 or not self.is_continued
        for number, widths in enumerate(blocks):
            if number or (has_header and self.is_continued):
                yield ""
            block = _block(self.table, widths)
            block.show_header = has_header
            yield block


def _block(table: Table, widths: Widths) -> rich.table.Table:
    block = rich.table.Table(
        box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True
    )
    for place, width in widths.items():
        block.add_column(
            table.headers[place],
            justify="left" if table.is_text[place] else "right",
            overflow="fold",  # in the narrowest terminal too, nothing is lost
            width=width,
        )
    for row in table.rows:
        block.add_row(*(str(row[place]) for place in widths))
    return block
