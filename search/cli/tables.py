"""Results as tables for the terminal and as CSV."""

import csv
import sys
from collections.abc import Sequence

from rich import box
from rich.console import Group
from rich.table import Column, Table

from search.records import Trial
from search.reporting.formatting import TEXT_COLUMNS, Block, Grid, as_cell
from search.reporting.terminal import show


def show_blocks(*blocks: Block) -> None:
    show(*render(*blocks).renderables)


def render(*blocks: Block) -> Group:
    spaced = [part for block in blocks for part in ("", block)][1:]
    return Group(*(part if isinstance(part, str) else _table(part) for part in spaced))


def write_csv(trials: Sequence[Trial]) -> None:
    left_out = ("retry_of", "reused_from")  # scripts may count on the columns' places
    rows = [{k: as_cell(v) for k, v in t.flat().items() if k not in left_out} for t in trials]
    writer = csv.DictWriter(sys.stdout, list({key: None for row in rows for key in row}))
    writer.writeheader()
    writer.writerows(rows)


def _table(grid: Grid) -> Table:
    """Build a table whose text wraps in a narrow terminal, and whose numbers do not."""
    columns = (
        Column(header, overflow="fold")
        if header in TEXT_COLUMNS
        else Column(header, justify="right", no_wrap=True)
        for header in grid.headers
    )
    table = Table(
        *columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True
    )
    for row in grid.rows:
        table.add_row(*row)
    return table
