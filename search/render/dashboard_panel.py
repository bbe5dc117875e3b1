"""The panel above optuna-dashboard's pages: what `search best` says, and links to related views.

It also hides the charts that would mislead, and says why.
"""

from collections.abc import Iterator, Sequence

from search.render.dashboard_evidence import (
    CONTOUR,
    EDF,
    ENOUGH_TRIALS,
    HISTORY,
    IMPORTANCE,
    RANK,
    TIMELINE,
    Evidence,
)
from search.render.dashboard_storage import Shown, ShownStudies
from search.render.exports import as_html
from search.render.formatting import counted
from search.render.study_answer import answer_of
from search.render.subject import Subject
from search.render.table import Table
from search.render.trial_tables import LEADERBOARD_ROWS, trial_table
from search.results.history import validation_sets
from search.results.results import StudyResults
from spaces.errors import InputError
from storage.studies import StudyRow

TEMPLATE = "dashboard_panel.html"


def panel_of_list(studies: ShownStudies, compared: Sequence[Shown]) -> str:
    """Write the panel of the list of studies, or of the page that draws several on one axis."""
    scales = [
        results and (results.definition.objective, validation_sets(results.jobs))
        for results in map(studies.results_of, compared)
    ]
    if all(scale == scales[0] for scale in scales):
        return as_html(TEMPLATE, label=compared[0].value_label if compared else "")
    refusal = "These studies differ in their score or their images, so they share no chart."
    return as_html(TEMPLATE, blocks=[refusal], hidden=[HISTORY, EDF])


def panel_of_study(studies: ShownStudies, shown: Shown | None, page: str) -> str:
    """Write the panel of one page of a study, such as /analytics. Its first page is ""."""
    if not shown:
        gone = "This database has no study at this address. It may have been deleted."
        return as_html(TEMPLATE, blocks=[gone], is_gone=True, is_empty=True)
    if not shown.row:
        return as_html(TEMPLATE)
    try:
        blocks = [] if page else _answer(studies, shown, studies.results(shown.row.name))
    except InputError as error:
        blocks = [str(error)]
    trials = studies.get_all_trials(shown.id)
    evidence = Evidence.of(trials)
    hidden = [TIMELINE, *evidence.left_out()]
    if shown.is_overview:  # its rows are no sequence of trials, and no sample of settings
        hidden += [HISTORY, EDF, IMPORTANCE, CONTOUR, RANK]
        notes = [_of_overview(studies, shown)]
    else:
        notes = list(_of_charts(evidence, page))
    return as_html(
        TEMPLATE,
        shown=shown,
        page=page,
        label=shown.value_label,
        links=_links(studies, shown.row),
        blocks=blocks,
        notes=notes,
        hidden=hidden,
        axes=[] if RANK in hidden else evidence.opening_axes(),
        is_empty=not trials,
        has_no_best=not evidence.complete,
    )


def _of_overview(studies: ShownStudies, shown: Shown) -> str:
    results = studies.results_of(shown)
    what = "rows" if results and results.is_benchmark else "finalists"
    if not studies.overview(shown.name).rows:
        return f"It has no {what} to chart."
    return f"What these pages call a trial is one of its {what}."


def _of_charts(evidence: Evidence, page: str) -> Iterator[str]:
    """Say how to read this page's charts, and why some are missing."""
    left_out, count = evidence.left_out(), len(evidence.complete)
    has = f"This has {counted(count, 'complete trial')}"
    if not page and count < ENOUGH_TRIALS:
        yield f"The importance of settings needs {ENOUGH_TRIALS} trials. {has}."
    elif not page and IMPORTANCE in left_out:
        yield "No importance is drawn: no setting that all trials have stands out from the noise."
    elif not page:
        yield (
            "A setting's importance is the share of the scores' variance that it explains alone. "
            "It is drawn for the settings that all trials have, if they stand out from the noise."
        )
    if page == "/analytics":
        yield "The plots offer the settings that all trials have and that vary, if scores differ."
        if RANK in left_out:
            settings = counted(len(evidence.settings), "such setting")
            yield f"{has} and {settings}: too few for Contour and Rank."
        elif CONTOUR in left_out:
            yield f"Contour needs {ENOUGH_TRIALS} trials and two numeric settings."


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
    answer = answer_of(Subject(results))
    if shown.group:
        trials = studies.get_all_trials(shown.id)
        numbers = {trial.number for trial in trials}
        best = [trial for trial in results.ranked if trial.number in numbers][:LEADERBOARD_ROWS]
        opening = f"The {len(trials)} trials of {results.name} with {shown.group}."
        return [opening, trial_table(results, best).noted(answer.labels_note)]
    return [*answer.status, *answer.brief()]
