"""Draw sentences and tables in the terminal, or a table as CSV."""

from dataclasses import dataclass

import rich.table
from rich import box
from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult

from search.render.exports import as_csv
from search.render.table import Table, Widths
from search.render.terminal import printing, show


def show_blocks(*blocks: str | Table) -> None:
    show(*render(*blocks).renderables)


def render(*blocks: str | Table) -> Group:
    parts: list[RenderableType] = []
    for block in blocks:
        if isinstance(block, Table) and block.caption:
            parts += ["", block.caption]
        parts += ["", _Fitted(block) if isinstance(block, Table) else block]
    return Group(*parts[1:])


def show_csv(table: Table, note: str = "") -> None:
    with printing():
        print(as_csv(table, note), end="")


@dataclass(frozen=True)
class _Fitted:
    """A table in as many blocks as the terminal's width needs."""

    table: Table

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for number, widths in enumerate(self.table.blocks(options.max_width)):
            if number:
                yield ""
            yield _block(self.table, widths)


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
