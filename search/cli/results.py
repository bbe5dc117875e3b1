"""Commands that change nothing in the database."""

import os
import shlex
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Option

from search.analysis.results import StudyResults, read_results
from search.api.experiment_file import recipe_toml
from search.api.files import check_saving, write_whole
from search.cli import options, tables
from search.execution.devices import find_devices
from search.reporting.progress import EpochDisplay
from search.reporting.summary import split_note, summarise, trial_grid
from search.reporting.terminal import quieten_optuna, say, show_json
from spaces.errors import InputError
from storage.database import Database


def trials(
    name: options.StudyName,
    as_json: options.AsJson = False,
    as_csv: options.AsCsv = False,
    storage: options.Storage = None,
) -> None:
    """List all of a study's trials."""
    if as_json and as_csv:
        raise InputError("Give --json or --csv, not both.")
    with Database(storage) as db:
        results = read_results(db, name)
    if as_json:
        show_json(results.trials)
    elif as_csv:
        tables.write_csv(results.trials)
    else:
        note = f"{results.definition.describe()} {split_note(results, results.trials)}"
        tables.show_blocks(note, trial_grid(results, results.trials))


def best(
    name: options.StudyName,
    recipe: Annotated[
        Path | None, Option(metavar="FILE", help="Write the recipe for `search run --config`.")
    ] = None,
    save: options.Save = None,
    all_images: options.AllImages = False,
    row: Annotated[
        str | None,
        Option(help="The row of a benchmark to save.", show_default="the best on validation"),
    ] = None,
    data_root: options.DataRoot = None,
    device: options.Device = "auto",
    as_json: options.AsJson = False,
    storage: options.Storage = None,
) -> None:
    """Show the winner of an all search, a study's best trials or a benchmark's table."""
    check_saving(save, all_images)
    if row is not None and not (save or recipe):
        raise InputError("--row goes with --save FILE or --recipe FILE.")
    with Database(storage) as db:
        results = read_results(db, name)
        # A row can be saved, and a table shown, before any has a validation score.
        found = results.best() if as_json or not results.comparison else None
        if save:
            from search.api.saving import best_model
            from trainers.engine.hardware import configure_device

            configure_device(device := find_devices(device)[0], threads=1)
            with EpochDisplay() as display:
                model = best_model(db, results, row, all_images, data_root, device, display.report)
            write_whole(save, model.to_bytes())
            say(f"Wrote {save}: {model.card.method}, {model.card.experiment.epochs} epochs.")
    if recipe is not None:
        _write_new(recipe, recipe_toml(results, row))
    if as_json and found:
        verdict = results.verdict and results.verdict.model_dump()
        experiment = results.definition.experiment.model_dump()
        show_json(
            asdict(found)
            | {
                "baseline": results.baseline,
                "verdict": verdict,
                "benchmark": [row.to_json() for row in results.comparison] or None,
                "experiment": experiment,
            }
        )
    else:
        show_best(results, hint=not (recipe or save))
    if recipe is not None:
        say(f"Wrote the recipe. To train it: search run --config {shlex.quote(str(recipe))}")


def show_best(results: StudyResults, hint: bool = True) -> None:
    tables.show_blocks(results.name, *summarise(results), results.definition.describe())
    if hint:
        command = shlex.join(["search", "best", results.name, "--recipe", "recipe.toml"])
        say(f"\nTo save this recipe for `search run --config`: {command}")


def _write_new(file: Path, text: str) -> None:
    try:
        if file.exists() and file.read_bytes() != text.encode():
            raise InputError(f"{file} exists and differs. Remove it, or give another name.")
        file.write_bytes(text.encode())
    except OSError as error:
        raise InputError(f"Cannot write {file}: {error.strerror}.") from None


def dashboard(
    host: Annotated[
        str, Option(help="Any address but loopback needs SEARCH_DASHBOARD_PASSWORD.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes a free one.")] = 8080,
    storage: options.Storage = None,
) -> None:
    """Browse the studies in a read-only optuna-dashboard."""
    from search.reporting.dashboard import serve

    quieten_optuna()
    password = os.environ.get("SEARCH_DASHBOARD_PASSWORD")
    with Database(storage) as db:
        serve(db, host, port, password, lambda url: say(f"Showing {db} at {url} (Ctrl-C stops)"))
