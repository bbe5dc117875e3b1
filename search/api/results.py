"""Read a study's results, and write them as a recipe or a report."""

import os
import shlex
from pathlib import Path

from search.api.files import write_whole, writing
from search.api.reporting import require_report_folder, write_report
from search.api.use_case import use_case
from search.records import Best, Report, Trial
from search.render.commands import recipe_toml
from search.render.study_answer import answer_of
from search.render.subject import Subject
from search.render.terminal import say
from search.requests.studies import NamedRequest, ReportRequest, SaveRecipeRequest
from search.results.results import StudyResults, read_results
from spaces.errors import InputError
from storage.database import Database


def results_of(name: str, storage: str | None) -> StudyResults:
    with Database(storage) as db:
        return read_results(db, name)


@use_case(NamedRequest)
def trials(request: NamedRequest) -> list[Trial]:
    """List all of a study's trials by number. An `all` search lists them stage by stage.

    Example:
        print([trial.value for trial in search.trials("first")])
    """
    return results_of(request.name, request.storage).trials


@use_case(NamedRequest)
def best(request: NamedRequest) -> Best:
    """Return an `all` search's winner, a benchmark's best row, or else the best trial so far.

    Example:
        print(search.best("first").params)
    """
    return results_of(request.name, request.storage).best()


@use_case(NamedRequest)
def baseline(request: NamedRequest) -> Trial:
    """Return the study's run of standard joint training; for an FSCIL method, of `prototype`.

    Example:
        print(search.baseline("first").value)
    """
    if found := results_of(request.name, request.storage).baseline:
        return found
    raise InputError(f"{request.name!r} is a benchmark or a fit, which has no baseline.")


@use_case(SaveRecipeRequest)
def save_recipe(request: SaveRecipeRequest) -> Path:
    """Write the best recipe as an experiment file, which `run` trains and scores.

    Example:
        recipe = search.save_recipe("first", "recipe.toml")
        print(search.run(config=recipe, sessions="last").metrics)
    """
    file = Path(request.recipe)
    content = recipe_toml(
        results_of(request.name, request.storage), request.row, file.parent
    ).encode()
    with writing(file):
        if not os.path.lexists(file):
            write_whole(file, content)
        elif not file.is_file() or file.read_bytes() != content:
            raise InputError(f"{file} exists and differs. Remove it, or give another name.")
    say(f"Wrote the recipe. To train it: search run --config {shlex.quote(str(file))}")
    return file


@use_case(ReportRequest)
def report(request: ReportRequest) -> Report:
    """Write the answer, tables and figures of a study or a benchmark, finished or not.

    Example:
        print(search.report("first", "report").answer)
    """
    require_report_folder(out := Path(request.out))
    with Database(request.storage) as db:
        subject = Subject(
            read_results(db, request.name),
            companions=request.companions or (),
            aliases=request.rows or {},
            headline=request.headline,
            against=None if request.against is None else str(request.against),
            rank_by=request.rank_by,
            published=None if request.published is None else Path(request.published),
            data_root=request.data_folder,
        )
        return write_report(answer_of(subject), out)
