"""The panel above optuna-dashboard's pages: what `search best` says, and links to related views."""

from search.render.dashboard_storage import Shown, ShownStudies
from search.render.dashboard_views import groups_of
from search.render.exports import as_html
from search.render.study_answer import answer_of
from search.render.subject import Subject
from search.render.table import Table
from search.render.trial_tables import LEADERBOARD_ROWS, trial_table
from search.results.results import StudyResults
from spaces.errors import InputError
from storage.studies import StudyRow


def panel(studies: ShownStudies, shown: Shown | None, page: str) -> str:
    """Write the panel of one page of a study, such as /analytics. Its first page is ""."""
    links: dict[str, dict[str, Shown]] = {}
    blocks: list[str | Table] = []
    if shown and shown.row:
        links = _links(studies, shown.row)
        try:
            blocks = [] if page else _answer(studies, shown, studies.results(shown.row.name))
        except InputError as error:
            blocks = [str(error)]
    is_empty = shown and shown.is_overview and not page and not studies.get_all_trials(shown.id)
    values = {"shown": shown, "page": page, "links": links, "blocks": blocks, "is_empty": is_empty}
    return as_html("dashboard_panel.html", **values)


def _links(studies: ShownStudies, row: StudyRow) -> dict[str, dict[str, Shown]]:
    """List the search's stages after its overview, and the study's views after the whole."""
    stages, views = dict[str, Shown](), dict[str, Shown]()
    for other in sorted(studies.shown.values(), key=_is_part):
        if other.row and other.row.root_id == row.root_id and not other.group:
            stages[other.row.stage or "overview"] = other
        if other.row == row:
            views[other.group or "all trials"] = other
    links = {"Stages": stages, "Plot the settings of": views}
    return {title: named for title, named in links.items() if len(named) > 1}


def _is_part(shown: Shown) -> tuple[bool, bool]:
    return bool(shown.group), bool(shown.row and shown.row.stage)


def _answer(studies: ShownStudies, shown: Shown, results: StudyResults) -> list[str | Table]:
    trials = studies.get_all_trials(shown.id)
    answer = answer_of(Subject(results))
    if shown.group:
        numbers = {trial.number for trial in trials}
        best = [trial for trial in results.ranked if trial.number in numbers][:LEADERBOARD_ROWS]
        opening = f"The {len(trials)} trials of {results.name} with {shown.group}."
        return [opening, trial_table(results, best).noted(answer.labels_note)]
    blocks = [*answer.status, *answer.brief()]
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
