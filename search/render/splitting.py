"""Split a table that is too wide into blocks of columns, each of which repeats the rows' names."""

from collections.abc import Sequence

from rich.cells import cell_len

from search.render.formatting import Grid

GAP = 2  # characters between two columns
Widths = dict[int, int]  # of one block's columns, by their place in the grid


def split_columns(grid: Grid, is_text: Sequence[bool], width: int) -> list[Widths]:
    """Fit the columns into `width` characters. Text may wrap at spaces, and numbers never wrap."""
    columns = [*zip(grid.headers, *grid.rows, strict=True)]
    full = [_longest("\n".join(cells).split("\n")) for cells in columns]
    least = [_narrowest(cells, wraps, width) for cells, wraps in zip(columns, is_text, strict=True)]
    names = 2 if any(is_text[1:2]) else 1
    blocks = _fill(least, names, width)
    # Even them out, so that the last is not a lone column.
    for narrower in range(width - 1, 0, -1) if blocks[1:] else ():
        if len(even := _fill(least, names, narrower)) > len(blocks):
            break
        blocks = even

    for block in blocks:
        while _used(block) > width and (text := [n for n in block if is_text[n] and block[n] > 1]):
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
    for place, own in enumerate(widths[names:], start=names):
        if len(blocks[-1]) > names and _used(blocks[-1]) + GAP + own > width:
            blocks.append(dict(start))
        blocks[-1][place] = own
    return blocks


def _used(block: Widths) -> int:
    return sum(block.values()) + GAP * (len(block) - 1)


def _longest(texts: Sequence[str]) -> int:
    return max(map(cell_len, texts), default=0)
