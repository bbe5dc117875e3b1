"""Write an answer as a report's folder."""

from pathlib import Path
from typing import Any

from search.api.files import write_together, writing
from search.records import Report
from search.render.answer import Answer
from search.render.formatting import counted
from search.render.terminal import say


def require_report_folder(out: Path) -> None:
    from search.render.report import check_folder  # this imports matplotlib

    with writing(out):
        check_folder(out)


def write_report(answer: Answer[Any], out: Path) -> Report:
    from search.render.report import draw_report

    drawn, page = draw_report(answer), out / "index.html"
    files = {out / name: content for name, content in drawn.files.items()}
    write_together(files, obsolete=[out / name for name in drawn.obsolete])
    if drawn.photos:
        photos = counted(drawn.photos, "photo")
        say(f"{page} holds small copies of {photos}. Share it only as you would share them.")
    return Report(page=page, answer=tuple(drawn.sentences), missing=tuple(drawn.missing))
