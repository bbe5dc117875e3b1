"""A table with typed cells, and how its columns are split where it is too wide for a line."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self

from rich.cells import cell_len

GAP = 2  # characters between two columns
SPACES = re.compile(r"\s+")
Measure = Callable[[str], int]
Mark = Literal["best", "second"]
Widths = dict[int, int]  # of one block's columns, by their place in the table


@dataclass(frozen=True)
class Number:
    """A number as people read it, and its parts as a spreadsheet does: without signs or units."""

    text: str
    value: str = ""
    half_width: str = ""  # of its 95% interval, unless that is given by its ends
    low: str = ""
    high: str = ""
    mark: Mark | None = None

    def __str__(self) -> str:
        return self.text


Cell = str | int | Number  # every medium escapes a `str`, since users choose names


@dataclass(frozen=True)
class Table:
    headers: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    caption: str = ""
    cited: int = 0  # how many of the last rows are taken from publications
    divide: int | None = None  # the first column after the sessions, where it is best split
    on_page: int | None = None  # how many of its first rows a page shows; its files have all

    @classmethod
    def of(cls, rows: Iterable[Mapping[str, Cell]], caption: str = "") -> Self:
        """Make a table of rows that name their columns."""
        named = list(rows)
        headers = list(dict.fromkeys(header for row in named for header in row))
        return cls(headers, [[row.get(header, "") for header in headers] for row in named], caption)

    def noted(self, note: str) -> Self:
        """Return it with this sentence at the end of its caption."""
        return replace(self, caption=f"{self.caption} {note}".strip())

    @cached_property
    def is_text(self) -> list[bool]:
        """For each column, whether it holds text and not numbers."""
        places = range(len(self.headers))
        return [any(isinstance(row[n], str) and row[n] for row in self.rows) for n in places]

    def blocks(
        self,
        width: int,
        measure: Measure = cell_len,
        gap: int = GAP,
        breaks: re.Pattern[str] = SPACES,
    ) -> list[Widths]:
        """Split the columns into blocks of this `width`, which each repeat the rows' names.

        Text may wrap at its `breaks`, and numbers never wrap. `measure` gives the width of text.
        """
        line = _Line(width, measure, gap, breaks)
        columns = [list(map(str, cells)) for cells in zip(self.headers, *self.rows, strict=True)]
        is_text = self.is_text
        full = list(map(line.longest, columns))
        least = [line.narrowest(*column) for column in zip(columns, is_text, strict=True)]
        count = 2 if any(is_text[1:2]) else 1
        names, others = dict(enumerate(least[:count])), list(enumerate(least))[count:]
        blocks = line.fill_evenly(names, others)
        if blocks[1:] and self.divide:
            parts = others[: self.divide - count], others[self.divide - count :]
            blocks = [block for part in parts for block in line.fill_evenly(names, part)]

        for block in blocks:
            while line.spare(block) < 0 and (
                text := [n for n in block if is_text[n] and block[n] > 1]
            ):
                block[max(text, key=block.__getitem__)] -= 1
            # Each column grows in turn, so that no long name leaves the others a word a line.
            while line.spare(block) > 0 and (short := [n for n in block if block[n] < full[n]]):
                block[min(short, key=lambda n: (not is_text[n], block[n] / full[n] ** 0.5))] += 1
        return blocks


@dataclass(frozen=True)
class _Line:
    width: int
    measure: Measure
    gap: int
    breaks: re.Pattern[str]

    def longest(self, texts: Sequence[str]) -> int:
        return max(map(self.measure, texts), default=0)

    def narrowest(self, column: Sequence[str], is_text: bool) -> int:
        header, *cells = column
        words = self.breaks.split(" ".join(column)) if is_text else header.split()
        word = min(self.longest(words), self.width // 2)  # a path may be longer than any line
        if not is_text:
            return max(word, self.longest(cells))
        return min(self.longest(column), max(word, self.width // 6))

    def spare(self, block: Widths) -> int:
        return self.width - sum(block.values()) - self.gap * (len(block) - 1)

    def fill(self, names: Widths, columns: Sequence[tuple[int, int]]) -> list[Widths]:
        blocks = [dict(names)]
        for place, needed in columns:
            if len(blocks[-1]) > len(names) and self.spare(blocks[-1]) < self.gap + needed:
                blocks.append(dict(names))
            blocks[-1][place] = needed
        return blocks

    def fill_evenly(self, names: Widths, columns: Sequence[tuple[int, int]]) -> list[Widths]:
        """Fill the fewest blocks, so that the last is not a lone column."""
        blocks = self.fill(names, columns)
        for narrower in range(self.width - 1, 0, -1) if blocks[1:] else ():
            if len(even := replace(self, width=narrower).fill(names, columns)) > len(blocks):
                break
            blocks = even
        return blocks
