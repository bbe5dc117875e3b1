"""Results as tables for the terminal and as CSV."""

import csv
import sys
from collections.abc import Sequence
from dataclasses import dataclass

from rich import box
from rich.console import Console, ConsoleOptions, Group, RenderResult
from rich.table import Column, Table

from search.records import Trial
from search.render.formatting import TEXT_COLUMNS, Block, Grid, as_cell
from search.render.splitting import Widths, split_columns
from search.render.terminal import printing, show


def show_blocks(*blocks: Block) -> None:
    show(*render(*blocks).renderables)


def render(*blocks: Block) -> Group:
    spaced = [part for block in blocks for part in ("", block)][1:]
    return Group(*(part if isinstance(part, str) else _Fitted(part) for part in spaced))


def write_csv(trials: Sequence[Trial]) -> None:
    left_out = ("retry_of", "reused_from")  # scripts may count on the columns' places
    rows = [{k: as_cell(v) for k, v in t.flat().items() if k not in left_out} for t in trials]
    writer = csv.DictWriter(sys.stdout, list({key: None for row in rows for key in row}))
    with printing():
        writer.writeheader()
        writer.writerows(rows)


@dataclass(frozen=True)
class _Fitted:
    """A grid that takes as many tables as the terminal's width needs."""

    grid: Grid

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        is_text = [header in TEXT_COLUMNS for header in self.grid.headers]
        for number, widths in enumerate(split_columns(self.grid, is_text, options.max_width)):
            if number:
                yield ""
            yield _table(self.grid, is_text, widths)


def _table(grid: Grid, is_text: Sequence[bool], widths: Widths) -> Table:
    columns = (
        Column(
            grid.headers[place],
            justify="left" if is_text[place] else "right",
            overflow="fold",  # in the narrowest terminal too, nothing is lost
            width=width,
        )
        for place, width in widths.items()
    )
    table = Table(
        *columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True
    )
    for row in grid.rows:
        table.add_row(*(row[place] for place in widths))
    return table
