"""`search trials`, `best` and `report`."""

import shlex
from dataclasses import asdict
from typing import TYPE_CHECKING

import search
from search.cli import tables
from search.cli.flags import AsCsv, AsJson, takes
from search.records import Trial
from search.render.formatting import labels_note, number
from search.render.table import Cell, Table
from search.render.terminal import say, show, show_json
from search.requests.studies import (
    BestRequest,
    NamedRequest,
    ReportRequest,
    SaveModelRequest,
    SaveRecipeRequest,
)
from spaces.errors import InputError

if TYPE_CHECKING:
    from search.results.results import StudyResults


@takes(NamedRequest)
def trials(request: NamedRequest, as_json: AsJson = False, as_csv: AsCsv = False) -> None:
    """List all of a study's trials."""
    from search.api.results import results_of
    from search.render.fit_answer import head_table
    from search.render.trial_tables import trial_table

    if as_json and as_csv:
        raise InputError("Give --json or --csv, not both.")
    results = results_of(request.name, request.storage)
    study = results.definition
    note = labels_note(study.experiment, study.labels_per_class)
    if as_json:
        show_json([asdict(trial) | study.conditions(trial.params) for trial in results.trials])
    elif as_csv:
        flips = ({"flip": str(study.flips_with(trial.params))} for trial in results.trials)
        rows = (_csv_row(trial) | flip for trial, flip in zip(results.trials, flips, strict=True))
        tables.show_csv(Table.of(rows), note)
    else:
        table = head_table(results) if results.is_fit else trial_table(results, results.trials)
        tables.show_blocks(study.describe(), table.noted(note))


def _csv_row(trial: Trial) -> dict[str, Cell]:
    left_out = ("retry_of", "reused_from")  # scripts may count on the columns' places
    fields = {name: value for name, value in trial.flat().items() if name not in left_out}
    return {name: v if isinstance(v, str) else number(v) for name, v in fields.items()}


@takes(BestRequest, SaveRecipeRequest, SaveModelRequest)
def best(
    request: BestRequest,
    recipe: SaveRecipeRequest | None,
    model: SaveModelRequest | None,
    as_json: AsJson = False,
) -> None:
    """Show the winner of an all search, a study's best trials or a benchmark's table."""
    from search.api.results import results_of

    if request.all_images and not model:
        raise InputError("--all-images goes with --save FILE.")
    if request.row is not None and not (model or recipe):
        raise InputError("--row goes with --save FILE or --recipe FILE.")
    results = results_of(request.name, request.storage)
    # A row can be saved, and a table shown, before any has a validation score.
    found = results.best() if as_json or not results.is_benchmark else None
    if recipe:  # first, since only a recipe may be there already when the command is repeated
        search.save_recipe.execute(recipe)
    if model:
        search.save_model.execute(model)
    if as_json:
        show_json(found)
    else:
        show_best(results, hint=not (recipe or model or results.is_fit))


@takes(ReportRequest)
def report(request: ReportRequest) -> None:
    """Write the answer, tables and figures of a study or a benchmark, finished or not."""
    written = search.report.execute(request)
    show(*written.answer)
    say("", f"Wrote {written.page}.")
    if written.missing:
        say(f"It says how to get what is missing: {', '.join(written.missing)}.")


def show_best(results: "StudyResults", hint: bool = True) -> None:
    from search.render.study_answer import answer_of
    from search.render.subject import Subject

    answer = answer_of(Subject(results))
    tables.show_blocks(results.name, *answer.status, *answer.brief(), results.definition.describe())
    if hint:
        command = shlex.join(["search", "best", results.name, "--recipe", "recipe.toml"])
        say("", f"To save this recipe for `search run --config`: {command}")
