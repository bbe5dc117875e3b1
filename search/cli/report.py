"""`search report`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from search.cli import options
from search.reporting.terminal import say, show
from storage.database import Database

RankMetric = Literal["acc_last", "aacc", "gacc", "base_acc", "inc_acc", "gacc_last"]


def report(
    name: options.StudyName,
    out: Annotated[Path, Option(metavar="DIR", help="For index.html, tables and figures.")],
    companions: Annotated[
        list[str] | None,
        Option("--with", metavar="NAME", help="Take trials and the ablation from this study."),
    ] = None,
    against: Annotated[
        str | None,
        Option(
            metavar="NAME|FILE.csv",
            help="Another benchmark, or published scores, to compare the ranking with.",
            show_default="the paper's, on its benchmarks",
        ),
    ] = None,
    rank_by: Annotated[RankMetric, Option(metavar="METRIC", help="Of that ranking.")] = "acc_last",
    storage: options.Storage = None,
) -> None:
    """Write the answer, tables and figures of a study or a benchmark, finished or not."""
    from search.reporting.answer import answer
    from search.reporting.pages import write_report
    from search.reporting.report_data import ReportData

    with Database(storage) as db:
        data = ReportData(db, name, companions or [])
        sections = write_report(data, out, against, rank_by)
        show(*answer(data))
    say(f"\nWrote {out / 'index.html'}.")
    if missing := [section.name for section in sections if section.missing]:
        say(f"It says how to get what is missing: {', '.join(missing)}.")
