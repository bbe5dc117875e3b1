"""`search cancel`, `retry` and `delete`."""

import shlex
import sys
from typing import Annotated

from typer import Exit, Option, confirm

from search.analysis.status import read_statuses
from search.cli import options
from search.reporting.terminal import say
from storage.database import Database


def cancel(name: options.StudyName, storage: options.Storage = None) -> None:
    """Stop a study. Its results and checkpoints are kept, so it can be resumed."""
    from search.api import control

    with Database(storage) as db:
        if control.cancel(db, name):
            say(f"Cancelled. To resume: {shlex.join(['search', 'retry', name])}")
        else:
            say(f"{name} has finished, so there is nothing to cancel.")


def retry(name: options.StudyName, storage: options.Storage = None) -> None:
    """Queue a study's failed trials again, and resume it if it was cancelled."""
    from search.api import control

    with Database(storage) as db:
        retried = control.retry(db, name)
        study = read_statuses(db, name)[0]
    say(f"Failed jobs queued again: {retried.queued}.")
    if retried.left:
        say(f"Left as they are, since later stages were chosen without them: {retried.left}.")
    if not study.finished and all(worker.lost for worker in study.workers):
        say(f"No worker is attached. Run: {shlex.join(['search', 'worker', '--study', name])}")


def delete(
    name: options.StudyName,
    yes: Annotated[
        bool, Option("--yes", help="Do not ask first. Scripts are never asked.")
    ] = False,
    storage: options.Storage = None,
) -> None:
    """Remove a study with its stages, results, weights and checkpoints."""
    from search.api import control

    with Database(storage) as db:
        control.require_root(db, name)
        question = f"Delete {name} with its {read_statuses(db, name)[0].complete} complete trials?"
        if not yes and sys.stdin.isatty() and not confirm(question, err=True):
            raise Exit(1)
        control.delete(db, name)
    say(f"Deleted {name}.")
