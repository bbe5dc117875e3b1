"""Tables in a terminal that is narrower than they are."""

import io
import re

import pytest
from rich.cells import cell_len
from rich.console import Console

from search.cli.tables import render
from search.render.table import Number, Table

METHODS = ["cmo+balanced-softmax+imbsam", "teen", "方法"]


def printed(table, width):
    console = Console(file=io.StringIO(), width=width, markup=False, highlight=False)
    console.print(render(table))
    return console.file.getvalue()


@pytest.mark.parametrize("width", [80, 100])
@pytest.mark.parametrize("cell", ["{}.{} ± 238.2", "{}.{} (31.0–100.0)"])
def test_a_wide_table_comes_in_blocks_that_repeat_the_names_and_keep_every_cell(width, cell):
    sessions = [f"S{number}" for number in range(11)]
    rows = [
        [name, *(Number(cell.format(s, n)) for s in range(11))] for n, name in enumerate(METHODS)
    ]
    text = printed(Table(["method", *sessions], rows), width)

    joined = {}
    for line in text.splitlines():
        assert cell_len(line) <= width
        if line.strip("─ "):
            name, *cells = re.split(r"  +", line.strip())
            joined.setdefault(name, []).extend(cells)
    assert joined == {"method": sessions} | {name: list(map(str, cells)) for name, *cells in rows}


def test_settings_wrap_between_words_and_never_inside_a_number():
    settings = [f"class-balanced.beta{n}=0.9999{n}" for n in range(6)]
    scores = ["15.8", "18.7", "23.8", "11.0"]
    row = ["combination 12", METHODS[0], *map(Number, scores), " ".join(settings)]
    table = Table(["trial", "method", "gacc_last", "overall", "base", "new", "settings"], [row])
    assert {*settings, METHODS[0], *scores} <= {*printed(table, 80).split()}


def test_a_table_that_fits_stays_one_table_and_a_long_path_is_folded():
    text = printed(Table(["path", "label", "score"], [["x" * 200, "cat", Number("0.987")]]), 80)
    assert (text.count("path"), text.count("x"), "0.987" in text) == (1, 200, True)
