"""A table with typed cells, and how its columns are split where it is too wide for a line."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self

from rich.cells import cell_len

GAP = 2  # characters between two columns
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

    @classmethod
    def of(cls, rows: Iterable[Mapping[str, Cell]], caption: str = "") -> Self:
        """Make a table of rows that name their columns."""
        named = list(rows)
        headers = list(dict.fromkeys(header for row in named for header in row))
        return cls(headers, [[row.get(header, "") for header in headers] for row in named], caption)

    @cached_property
    def is_text(self) -> list[bool]:
        """For each column, whether it holds text and not numbers."""
        places = range(len(self.headers))
        return [any(isinstance(row[place], str) for row in self.rows) for place in places]

    def blocks(self, width: int) -> list[Widths]:
        """Split the columns into blocks of `width` characters, which each repeat the rows' names.

        Text may wrap at spaces, and numbers never wrap.
        """
        columns = [list(map(str, cells)) for cells in zip(self.headers, *self.rows, strict=True)]
        is_text = self.is_text
        full = [_longest("\n".join(cells).split("\n")) for cells in columns]
        least = [_narrowest(*column, width) for column in zip(columns, is_text, strict=True)]
        names = 2 if any(is_text[1:2]) else 1
        blocks = _fill(least, names, width)
        # Even them out, so that the last is not a lone column.
        for narrower in range(width - 1, 0, -1) if blocks[1:] else ():
            if len(even := _fill(least, names, narrower)) > len(blocks):
                break
            blocks = even

        for block in blocks:
            while _used(block) > width and (
                text := [n for n in block if is_text[n] and block[n] > 1]
            ):
                block[max(text, key=block.__getitem__)] -= 1
            for place in block:
                block[place] = min(full[place], block[place] + max(0, width - _used(block)))
        return blocks


def _narrowest(column: Sequence[str], is_text: bool, width: int) -> int:
    header, *cells = column
    words = " ".join(column if is_text else [header]).split()
    word = min(_longest(words), width // 2)  # a path may be longer than any line
    if not is_text:
        return max(word, _longest(cells))
    return min(_longest(column), max(word, width // 6))


def _fill(widths: Sequence[int], names: int, width: int) -> list[Widths]:
    start = dict(enumerate(widths[:names]))
    blocks = [dict(start)]
    for place, needed in enumerate(widths[names:], start=names):
        if len(blocks[-1]) > names and _used(blocks[-1]) + GAP + needed > width:
            blocks.append(dict(start))
        blocks[-1][place] = needed
    return blocks


def _used(block: Widths) -> int:
    return sum(block.values()) + GAP * (len(block) - 1)


def _longest(texts: Sequence[str]) -> int:
    return max(map(cell_len, texts), default=0)
