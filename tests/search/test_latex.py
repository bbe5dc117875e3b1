"""The LaTeX tables compile with pdflatex, stay on the page and print at a size that can be read."""

import re
import subprocess
import zlib
from pathlib import Path

import pytest

from search.render import latex
from search.render.table import Number, Table
from tests.support import require_program

LONG = "prototype+whitened+offset[prototype.head=linear,whitened.mirror=false]"
LABELS = [LONG, "[1] first", "*star", "TEEN (α=0.6, Δτ)", "=<b>`$a_&%#{\\|--x", "W" * 90]
OWN_DOCUMENT = r"""\documentclass[a4paper,%s]{article}\usepackage{array,booktabs}
\begin{document}\input{wide}\input{short}\end{document}"""


def compiled(document):
    """Return the size in points of all text in the PDF, and what pdflatex said."""
    Path("all.tex").write_text(document)
    command = [require_program("pdflatex"), "-halt-on-error", "-no-shell-escape", "all.tex"]
    done = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL)
    log = done.stdout.decode(errors="replace")
    assert done.returncode == 0, log[-1000:]
    streams = re.findall(
        rb"/FlateDecode\s*>>\s*stream\n(.*?)\nendstream", Path("all.pdf").read_bytes(), re.S
    )
    pages = b"".join(page for page in map(zlib.decompress, streams) if b" Tf " in page)
    assert set(re.findall(rb"(\S+) 0 0 \S+ \S+ \S+ cm", pages)) <= {b"1"}  # nothing is scaled
    return {float(size) for size in re.findall(rb"([\d.]+) Tf", pages)}, log


def written(name, table):
    Path(f"{name}.tex").write_text(text := latex.as_latex(table, f"tab:{name}"))
    return text


@pytest.mark.parametrize(
    ("sessions", "rows", "columns"), [(9, 20, None), (11, 20, "onecolumn"), (11, 60, "twocolumn")]
)
def test_a_wide_and_long_table_prints_whole_at_seven_points_under_one_number(
    sessions, rows, columns
):
    headers = ["method", *(f"S{n}" for n in range(sessions)), "base", "harmonic", "PD", "gacc_last"]
    numbers = [Number("54.6 ± 12.3", mark="best")] * (len(headers) - 2)
    cells = [[f"{LABELS[n % 6]} {n}", *numbers, Number(f"-{n}.25 ± 1.0")] for n in range(rows)]
    tables = {
        "wide": written(
            "wide", Table(headers, cells, "A long caption. " * 40, divide=1 + sessions)
        ),
        "short": written("short", Table(["method", "settings"], [[LONG, "lr=0.123456789 " * 30]])),
    }
    sizes, log = compiled(OWN_DOCUMENT % columns if columns else latex.latex_document(tables))
    assert min(sizes) >= 7
    assert not re.findall("Overfull.*|Float too large.*", log)
    assert [tables["wide"].count(f"$-${n}.25") for n in range(rows)] == [1] * rows
    assert tables["wide"].count("12.3") == 4 * rows  # of the last session and of the summary
    labels = re.findall(r"newlabel\{tab:(\w+)\}\{\{(\d+)", Path("all.aux").read_text())
    assert dict(labels) == {"wide": "1", "short": "2"}


def test_eleven_sessions_stay_side_by_side_beside_long_labels():
    sessions = [f"S{n}" for n in range(11)]
    cells = [[name, *[Number("54.6 ± 1.2")] * 14] for name in (LONG, "incremental-whitened+offset")]
    table = Table(["method", *sessions, "base", "new", "PD"], cells, divide=12)
    assert " & ".join(sessions) in latex.as_latex(table, "tab:sessions")


def test_stacked_intervals_keep_a_main_table_in_one_block():
    headers = ["method", "S0", "S1", "S2", "base", "new", "aAcc", "gAcc", "harmonic"]
    table = Table(headers, [["joint-strong", *[Number("54.6 ± 11.2")] * 8]], divide=4)
    assert " & ".join(headers[1:]) in latex.as_latex(table, "tab:main")


def test_greek_is_printed_and_no_other_script_stops_the_document():
    codes = [*range(1, 0x250), *range(0x370, 0x460), *map(ord, "猫🙂≤→†")]
    names = ["".join(map(chr, codes[start : start + 20])) for start in range(0, len(codes), 20)]
    text = written("names", Table(["class"], [["λάμδα Ω café"], *([name] for name in names)]))
    assert r"$\lambda$$\alpha$$\mu$$\delta$$\alpha$ $\Omega$ café" in text
    compiled(latex.latex_document({"names": text}))
