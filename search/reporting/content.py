"""What a report is made of."""

from dataclasses import dataclass, field
from typing import Literal

from matplotlib.figure import Figure

from search.reporting.formatting import Grid

Mark = Literal["best", "second"]


@dataclass(frozen=True)
class Table:
    caption: str
    grid: Grid
    text_columns: int = 1  # the others hold numbers
    marks: dict[tuple[int, int], Mark] = field(default_factory=dict)  # by row and column


@dataclass(frozen=True)
class Plot:
    caption: str
    figure: Figure


class Missing(Exception):
    """What a table or figure lacks, with the command that makes it."""

    def __init__(self, reason: str, command: str | None = None) -> None:
        self.reason, self.command = reason, command
