"""Tables that make one change a row: up to the bound, a search's winner's, and the paper's."""

from collections.abc import Mapping

from search.records import Estimate
from search.render import remedies
from search.render.answer import Missing
from search.render.formatting import (
    ACCURACIES,
    UNKNOWN,
    counted,
    coverage,
    number,
    scores_table,
    span,
    spelled_settings,
    with_interval,
)
from search.render.origin import described
from search.render.paper import with_paper_rows
from search.render.subject import Subject
from search.render.table import Cell, Table
from search.results.candidate import Candidate
from search.results.results import StudyResults
from search.results.row import ablation_label
from spaces.settings import Params
from spaces.variation import Variation

STEPS = ("joint", "cmo", "cmo+balanced-softmax", "cmo+balanced-softmax+imbsam")


def planned_steps(study: StudyResults) -> list[Candidate]:
    """Return the ladder to the bound, at the largest budget."""
    if study.study.stage:
        return []
    rows = [row for row in study.history.rows if row.role == "ladder"]
    return [Candidate(study.history, row) for row in rows if row.epochs == rows[-1].epochs]


def steps_of(study: StudyResults) -> list[Candidate]:
    """Return the ladder once every step has all of its runs, so that its gains add up."""
    steps = planned_steps(study)
    is_whole = all(len(step.outcomes) == len(step.row.runs) for step in steps)
    return steps if len(steps) > 1 and is_whole else []


def to_the_bound(subject: Subject) -> Table:
    study = next(filter(planned_steps, subject.studies), subject.results)
    steps = steps_of(study)
    if planned_steps(study) and not steps:
        raise Missing("Some of its runs have failed or have not finished.")
    if not steps:
        raise Missing("It comes from a finished all search, or from a benchmark with --ladder.")
    objective = study.definition.objective
    columns = {objective: objective} | ACCURACIES
    rows: list[list[Cell]] = []
    for below, step in zip([None, *steps], steps, strict=False):
        gain = study.comparison.gain(step, below) if below else None
        is_tested = gain and gain.split == "test"
        rows.append(
            [
                f"with {step.label}" if below else step.label,
                *(with_interval(step.metrics.get(metric)) for metric in columns),
                number(gain.over_seeds.mean if gain and is_tested else None, "+.1f"),
                span(gain.interval) if gain and is_tested and gain.interval else UNKNOWN,
            ]
        )
    is_pretrained = study.definition.experiment.weights
    learned = "was pretrained" if is_pretrained else "has learned only the base classes"
    return Table(
        ["step", *columns.values(), "gain", "95% interval"],
        rows,
        f"From class means on a network that {learned} to "
        f"{steps[-1].recipe.method}, one change a step ({study.name}, "
        f"{counted(steps[0].epochs, 'epoch')}). "
        f"Test accuracy in % after the last session. Each gain is in {objective}, and its interval "
        "also covers the test images."
        + coverage(step.metrics.get(objective) for step in steps)
        + _otherwise(subject, study, steps[-1].recipe.params),
    )


def ablation(subject: Subject) -> Table:
    for study in subject.studies:
        if study.verdict:
            budget = counted(study.definition.experiment.epochs, "epoch")
            caption = (
                f"The winner of {study.name} ({budget}), one technique at a time, with its shared "
                "settings."
            )
            caption += _otherwise(subject, study, study.verdict.winning().params)
            rows = {ablation_label(r.method, r.params): r.metrics for r in study.verdict.ablation}
            return _table(study, caption, rows)
    if subject.study.experiment.is_frozen:
        raise Missing("It comes from an all search, which a frozen backbone cannot have.")
    raise remedies.lacking_search(
        subject.results, "It comes from the last stage of a whole search."
    )


def ladder(subject: Subject) -> Table:
    """Take the paper's Table 1 from a benchmark that has its four rows, whatever has won."""
    found = [(study, rows) for study in subject.studies for rows in _ladders(study)]
    if not found:
        raise remedies.lacking_ladder(subject.results, STEPS)
    study, rows = min(found, key=lambda pair: (bool(_unequal(pair[1])), -pair[1][0].epochs))
    caption = (
        "CMO, Balanced Softmax and ImbSAM, added to joint training one at a time "
        f"({counted(rows[0].epochs, 'epoch')})."
    )
    caption += _otherwise(subject, study, rows[0].recipe.params)
    if unequal := _unequal(rows):
        caption += f" The steps also differ in {', '.join(unequal)}."
    return _table(study, caption, {row.recipe.method: row.metrics for row in rows})


def _otherwise(subject: Subject, study: StudyResults, params: Params) -> str:
    """Say how these steps' experiment differs from the one that the report describes."""
    budgets = subject.study.budgets()  # the caption has its own
    ours, theirs = (each.experiment.describe(budgets) for each in (subject.study, study.definition))
    text = "" if ours == theirs else f" They are from {study.name}: {described(study.definition)}"
    varied = spelled_settings(Variation.from_params(params).to_params())
    return text + (f" All steps have {varied}." if varied else "")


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


def _table(study: StudyResults, caption: str, rows: Mapping[str, Mapping[str, Estimate]]) -> Table:
    objective = study.definition.objective
    columns = {"gacc_last": "gacc_last"} | ACCURACIES
    columns.setdefault(objective, objective)
    caption += " Test accuracy in % after the last session."
    table = scores_table("recipe", rows.items(), columns.items(), caption)
    return with_paper_rows(table, study.definition.experiment, list(columns), ablation=True)
