"""What a report is made of."""

from dataclasses import dataclass, field
from typing import Literal

from matplotlib.figure import Figure

from search.render.formatting import Grid
from search.render.splitting import split_columns

Mark = Literal["best", "second"]


@dataclass(frozen=True)
class Table:
    caption: str
    grid: Grid
    text_columns: int = 1  # the others hold numbers
    marks: dict[tuple[int, int], Mark] = field(default_factory=dict)  # by row and column
    for_csv: Grid | None = None  # the same cells as bare numbers, where `grid` has units

    @property
    def is_text(self) -> list[bool]:
        """For each column. One without a header holds remarks."""
        return [n < self.text_columns or not name for n, name in enumerate(self.grid.headers)]

    def blocks(self, width: int) -> list[list[int]]:
        """Group the columns so that each group fits a line of so many characters."""
        return [[*block] for block in split_columns(self.grid, self.is_text, width)]


@dataclass(frozen=True)
class Plot:
    caption: str
    figure: Figure


class Missing(Exception):
    """What a table or figure lacks, with the command that makes it."""

    def __init__(self, reason: str, command: str | None = None) -> None:
        self.reason, self.command = reason, command
