"""The tables of `search best` for an `all` search, as a report shows them."""

from collections.abc import Sequence

from search.records import Role
from search.render.content import Missing, Table
from search.render.formatting import Grid
from search.render.report_data import ReportData
from search.render.summary import lead_notes, verdict_grids


def contenders(data: ReportData) -> Table:
    caption, grid = _captioned(data, "verdict")
    return Table(caption, _as_asked(data, grid, [row.role for row in data.verdict.contenders]))


def differences(data: ReportData) -> Table:
    caption, grid = _captioned(data, "differences")
    return Table(caption, _as_asked(data, grid, [own.against for own in data.verdict.differences]))


def winner_by_session(data: ReportData) -> Table:
    return Table(*_captioned(data, "winner"))


def finalists(data: ReportData) -> Table:
    caption, grid = _captioned(data, "finalists")
    return Table(" ".join([caption, *lead_notes(data.verdict)]), grid)


def _captioned(data: ReportData, name: str) -> tuple[str, Grid]:
    caption, grid = verdict_grids(data.results, data.verdict)[name]
    if not grid.rows:
        raise Missing("It needs the winner's test runs, and test images of the new classes.")
    return caption.rstrip(":.") + ".", grid


def _as_asked(data: ReportData, grid: Grid, roles: Sequence[Role]) -> Grid:
    """Give the rows of these roles the user's labels and order, if there are any."""
    if not data.labels:
        return grid
    cells: dict[object, Sequence[str]] = dict(zip(roles, grid.rows, strict=True))
    return Grid(
        grid.headers,
        [
            [own[0] if label == data.comparison.label(row) else label, *own[1:]]
            for label, row in data.labelled.items()
            if (own := cells.get(row.row.role))
        ],
    )
