"""Tables that add techniques one at a time: a search's winner's, and the paper's."""

import shlex
from collections.abc import Mapping

from search.records import Estimate
from search.render import commands
from search.render.content import Missing, Table
from search.render.formatting import ACCURACIES, Grid, counted, with_interval
from search.render.paper import paper_rows
from search.render.report_data import ReportData
from search.results.candidate import Candidate
from search.results.results import StudyResults
from spaces.recipe import PAPER, Recipe

_PAPER = Recipe.parse(PAPER, {})
STEPS = [_PAPER.keeping(_PAPER.techniques[:n]).method for n in range(len(_PAPER.techniques) + 1)]


def ablation(data: ReportData) -> Table:
    study = next((study for study in data.studies if study.verdict), None)
    if not (study and study.verdict):
        if data.experiment.is_frozen:
            raise Missing("It comes from an all search, which a frozen backbone cannot have.")
        raise data.lacking_search("It comes from the last stage of a whole search.")
    caption = (
        f"The winner of {study.name} ({counted(study.definition.experiment.epochs, 'epoch')}), "
        "one technique at a time, with its shared settings."
    )
    return _table(study, caption, {row.method: row.metrics for row in study.verdict.ablation})


def ladder(data: ReportData) -> Table:
    """Take the paper's Table 1 from a benchmark that has its four rows, whatever has won."""
    found = [(study, rows) for study in data.studies for rows in _ladders(study)]
    if not found:
        raise _lacking(data)
    study, rows = min(found, key=lambda own: (bool(_unequal(own[1])), -own[1][0].epochs))
    caption = (
        "CMO, Balanced Softmax and ImbSAM, added to joint training one at a time "
        f"({counted(rows[0].epochs, 'epoch')})."
    )
    if unequal := _unequal(rows):
        caption += f" The steps also differ in {', '.join(unequal)}."
    return _table(study, caption, {row.recipe.method: row.metrics for row in rows})


def _ladders(study: StudyResults) -> list[list[Candidate]]:
    """List a benchmark's whole ladders, one for each budget."""
    rows = [row for row in study.comparison.candidates if row.outcomes and study.is_benchmark]
    steps = {(row.epochs, row.recipe.method): row for row in reversed(rows)}
    return [
        [steps[epochs, step] for step in STEPS]
        for epochs in {row.epochs for row in rows}
        if all((epochs, step) in steps for step in STEPS)
    ]


def _unequal(rows: list[Candidate]) -> list[str]:
    """Name the settings that change along the way, for which a technique would get the credit."""
    last = rows[-1].recipe.params
    settings = (setting for row in rows for setting in row.recipe.params.items())
    return sorted({key for key, value in settings if last.get(key) != value})


def _lacking(data: ReportData) -> Missing:
    if _PAPER.obstacle(data.experiment):
        return Missing("Its CMO mixes images, and a frozen backbone has only features.")
    name = f"{data.history.root.name}-ladder"
    start = commands.ladder_command(name, data.study, STEPS, data.training_budget)
    again = shlex.join(["search", "report", data.name, "--with", name, "--out", "report"])
    return Missing("It needs a benchmark with a row for each step.", f"{start}\n{again}")


def _table(study: StudyResults, caption: str, rows: Mapping[str, Mapping[str, Estimate]]) -> Table:
    objective = study.definition.objective
    columns = {"gacc_last": "gacc_last"} | ACCURACIES
    columns.setdefault(objective, objective)
    grid = Grid(["recipe", *columns.values()])
    grid.rows.extend(
        [method, *(with_interval(metrics.get(c)) for c in columns)]
        for method, metrics in rows.items()
    )
    published, note = paper_rows(study.definition.experiment, [*columns], ablation=True)
    grid.rows.extend(published)
    return Table(f"{caption} Test accuracy in % after the last session.{note}", grid)
