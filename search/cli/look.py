"""Commands that only read."""

import os
from dataclasses import asdict
from typing import Annotated

from typer import Argument, Option

from search.cli import options, tables
from search.cli.terminal import quieten_optuna, say, show, show_json
from search.results import read_results, read_statuses
from spaces.errors import InputError
from storage.database import Database


def status(
    name: Annotated[str | None, Argument(help="One study.", show_default="all")] = None,
    as_json: options.AsJson = False,
    storage: options.Storage = None,
) -> None:
    """Count each study's trials by state."""
    with Database(storage) as db:
        studies = read_statuses(db, name)
    if as_json:
        show_json([asdict(study) for study in studies])
    elif studies:
        show(tables.status_table(studies))
    else:
        say(f"There are no studies in {db}. Try: search start --taxonomy reweighting")


def trials(
    name: options.StudyName,
    as_json: options.AsJson = False,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV.")] = False,
    storage: options.Storage = None,
) -> None:
    """List all of a study's trials."""
    if as_json and as_csv:
        raise InputError("Give --json or --csv, not both.")
    with Database(storage) as db:
        results = read_results(db, name)
    if as_json:
        show_json([asdict(trial) for trial in results.trials])
    elif as_csv:
        tables.write_csv(results.trials)
    else:
        show(tables.split_note(results), "", tables.trial_table(results, results.trials))


def best(
    name: options.StudyName, as_json: options.AsJson = False, storage: options.Storage = None
) -> None:
    """Show a study's best trials beside standard joint training."""
    with Database(storage) as db:
        results = read_results(db, name)
    if as_json:
        show_json(asdict(results.best()) | {"baseline": asdict(results.baseline)})
    else:
        show(*tables.leaderboard(results))


def dashboard(
    host: Annotated[
        str, Option(help="Any address but loopback needs SEARCH_DASHBOARD_PASSWORD.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes a free one.")] = 8080,
    storage: options.Storage = None,
) -> None:
    """Browse the studies in a read-only optuna-dashboard."""
    from search.dashboard import serve

    quieten_optuna()
    password = os.environ.get("SEARCH_DASHBOARD_PASSWORD")
    with Database(storage) as db:
        serve(db, host, port, password, lambda url: say(f"Showing {db} at {url} (Ctrl-C stops)"))
