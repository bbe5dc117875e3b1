"""The panel above optuna-dashboard's pages: what `search best` says, and links to related views."""

import re
from collections.abc import Sequence

import jinja2

from search.render.dashboard_storage import Shown, ShownStudies
from search.render.dashboard_views import groups_of
from search.render.formatting import TEXT_COLUMNS, Block
from search.render.summary import LEADERBOARD_ROWS, split_note, summarise, trial_grid
from search.results.results import StudyResults
from spaces.errors import InputError
from storage.studies import StudyRow

COMMAND = re.compile(r"`(search [^`]*)`")
TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__, "."), autoescape=True, trim_blocks=True
)


def panel(studies: ShownStudies, shown: Shown | None, page: str) -> str:
    """Write the panel of one page of a study, such as /analytics. Its first page is ""."""
    links: dict[str, dict[str, Shown]] = {}
    blocks: Sequence[Block] = []
    if shown and shown.row:
        links = _links(studies, shown.row)
        try:
            blocks = [] if page else _answer(studies, shown, studies.results(shown.row.name))
        except InputError as error:
            blocks = [str(error)]
    is_empty = shown and shown.is_overview and not page and not studies.get_all_trials(shown.id)
    return TEMPLATES.get_template("dashboard_panel.html").render(
        shown=shown,
        page=page,
        is_empty=is_empty,
        links=links,
        blocks=blocks,
        text_columns=TEXT_COLUMNS,
        split=COMMAND.split,
    )


def _links(studies: ShownStudies, row: StudyRow) -> dict[str, dict[str, Shown]]:
    stages, views = dict[str, Shown](), dict[str, Shown]()
    for own in studies.shown.values():
        if own.row and own.row.root_id == row.root_id and not own.group:
            stages = stages | {own.row.stage: own} if own.row.stage else {"overview": own} | stages
        if own.row == row:
            views = views | {own.group: own} if own.group else {"all trials": own} | views
    links = {"Stages": stages, "Plot the settings of": views}
    return {title: named for title, named in links.items() if len(named) > 1}


def _answer(studies: ShownStudies, shown: Shown, results: StudyResults) -> list[Block]:
    trials = studies.get_all_trials(shown.id)
    if shown.group:
        numbers = {trial.number for trial in trials}
        best = [trial for trial in results.ranked if trial.number in numbers][:LEADERBOARD_ROWS]
        return [
            f"The {len(trials)} trials of {results.name} with {shown.group}. "
            f"{split_note(results, best)}",
            trial_grid(results, best),
        ]
    blocks = summarise(results)
    if results.is_open and not results.study.stage:
        blocks.insert(0, "This study has not finished, so its results may change.")
    if shown.is_overview:
        what = "rows" if results.is_benchmark else "finalists"
        blocks.append(
            f"Below, each trial is one of the {what}, valued on validation images."
            if trials
            else f"It has no {what} to chart. Each stage has its own trials."
        )
    elif len({tuple(groups_of(trial.params)) for trial in trials}) > 1:
        blocks.append(
            "These trials mix techniques, so the chart of importance has only what they share."
        )
    return blocks
