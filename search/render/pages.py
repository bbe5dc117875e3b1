"""Put a report together as the files of its folder."""

import base64
import io
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path

import jinja2
import matplotlib

from search.render import (
    accuracy_figures,
    answer,
    exports,
    fit_report,
    ladders,
    model_figures,
    tables,
    verdict_tables,
)
from search.render.content import Missing, Plot, Table
from search.render.report_data import ReportData
from search.render.style import SETTINGS
from search.render.trade_off_figure import trade_offs
from spaces.errors import InputError

SIGNATURE = '<meta name="generator" content="fscil-search">'
SUFFIXES = {"tables": ["md", "csv", "tex"], "figures": ["png", "pdf"]}
LINE = 104  # characters of a table that fit the page, on a screen and on A4: see page.html
Parts = dict[str, tuple[str, Callable[[ReportData], Table | Plot]]]
VERDICT: Parts = {
    "verdict": ("The winner and its rivals", verdict_tables.contenders),
    "differences": ("How sure is the lead?", verdict_tables.differences),
    "winner": ("The winner by session", verdict_tables.winner_by_session),
    "finalists": ("The finalists", verdict_tables.finalists),
}


@dataclass(frozen=True)
class Section:
    name: str
    title: str
    table: Table | None = None
    plot: Plot | None = None
    missing: Missing | None = None


@dataclass(frozen=True)
class Pages:
    sections: list[Section]
    files: dict[str, bytes]  # by their paths in the folder
    obsolete: list[str]  # what an earlier report may have there, and this one lacks


def make_report(
    data: ReportData, opening: Sequence[str], against: str | None, rank_by: str
) -> Pages:
    parts: Parts = {
        "comparison": ("Accuracy by session", tables.comparison),
        "sessions": ("Curves by session", accuracy_figures.by_session),
        "trade-off": ("The balance of base and new", trade_offs),
        "validation": ("Accuracy on validation", tables.validation),
        "costs": ("Choice and cost", tables.costs),
        "time": ("Accuracy against time", accuracy_figures.by_time),
        "ablation": ("Ablation", ladders.ablation),
        "ladder": ("CMO, Balanced Softmax and ImbSAM", ladders.ladder),
        "trials": ("Best trials", tables.leaderboard),
        "techniques": ("Trials by technique", accuracy_figures.top_trials),
        "base-new": ("Base against new", accuracy_figures.base_against_new),
        "expected-best": ("Would more trials help?", accuracy_figures.expected_best),
        "confusion": ("Confusions", model_figures.confusions),
        "errors": ("Error rates", tables.error_rates),
        "tsne": ("Feature map", model_figures.feature_map),
        "cka": ("Likeness to full data", model_figures.similarity),
        "ranks": (
            "Rank shift",
            partial(accuracy_figures.rank_shift, against=against, metric=rank_by),
        ),
        "classes": ("Accuracy by class", tables.per_class),
        "protocol": ("Protocol of each method", tables.protocol),
        "settings": ("Settings", tables.settings),
    }
    every_name = [*parts, *VERDICT, *fit_report.PARTS]
    parts = fit_report.PARTS if data.results.is_fit else _in_order(data, parts)
    files: dict[str, bytes] = {}
    with matplotlib.rc_context(SETTINGS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        sections = [_section(data, name, *part) for name, part in parts.items()]
        for section in sections:
            files |= _files(section, data.experiment.dataset)
    named = [section.name for section in sections if section.table]
    files["tables/all.tex"] = exports.latex_document(named).encode()
    # The page goes first: it marks the folder as a report's.
    files = {"index.html": _page(data, opening, sections, files).encode()} | files
    possible = (
        f"{place}/{name}.{suffix}"
        for name, (place, suffixes) in product(every_name, SUFFIXES.items())
        for suffix in suffixes
    )
    return Pages(sections, files, [name for name in possible if name not in files])


def _in_order(data: ReportData, parts: Parts) -> Parts:
    """Put first what `search best` shows."""
    first = [] if data.results.is_benchmark else ["trials"]
    if data.results.verdict:
        parts = parts | VERDICT
        first = ["verdict", "differences", "settings", "ablation", "winner", "finalists"]
    if data.rows and not data.tests_new_classes:  # then it is the only table that has them
        first = ["validation", *first]
    return {name: parts[name] for name in first} | parts


def check_folder(folder: Path) -> None:
    index = folder / "index.html"
    is_ours = index.is_file() and SIGNATURE.encode() in index.read_bytes()
    # A report that was killed leaves only hidden files.
    patterns = ("index.html", *(f"{place}/[!.]*" for place in SUFFIXES))
    if not is_ours and any(any(folder.glob(pattern)) for pattern in patterns):
        raise InputError(f"{folder} holds files that a report would overwrite. Give another --out.")


def _section(
    data: ReportData, name: str, title: str, make: Callable[[ReportData], Table | Plot]
) -> Section:
    try:
        made = make(data)
    except Missing as missing:
        return Section(name, title, missing=missing)
    return (
        Section(name, title, table=made)
        if isinstance(made, Table)
        else Section(name, title, plot=made)
    )


def _files(section: Section, dataset: str) -> dict[str, bytes]:
    files = {}
    if table := section.table:
        forms = {
            "md": exports.as_markdown(table),
            "csv": exports.as_csv(table),
            "tex": exports.as_latex(table, exports.latex_label(dataset, section.name)),
        }
        files = {f"tables/{section.name}.{end}": text.encode() for end, text in forms.items()}
    for suffix in SUFFIXES["figures"] if section.plot else ():
        assert section.plot is not None
        section.plot.figure.savefig(image := io.BytesIO(), format=suffix, dpi=200)
        files[f"figures/{section.name}.{suffix}"] = image.getvalue()
    return files


def _page(
    data: ReportData, opening: Sequence[str], sections: list[Section], files: dict[str, bytes]
) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."), autoescape=True, trim_blocks=True
    )
    return templates.get_template("page.html").render(
        name=data.name,
        experiment=data.study.describe(),
        answer=opening,
        line=LINE,
        sections=[section for section in sections if not section.missing],
        missing=_alike(sections),
        embedded=lambda name: base64.b64encode(files[f"figures/{name}.png"]).decode(),
        provenance=(fit_report if data.results.is_fit else answer).provenance(data),
        command=answer.reproduction(data),
    )


def _alike(sections: list[Section]) -> list[list[Section]]:
    """Group the missing sections by what would make them."""
    groups: dict[str, list[Section]] = {}
    for section in sections:
        if missing := section.missing:
            groups.setdefault(missing.command or missing.reason, []).append(section)
    return list(groups.values())
