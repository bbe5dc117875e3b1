"""`search worker`, `dashboard`, `cancel`, `retry` and `delete`."""

import sys
from typing import Annotated

from typer import Exit, Option, confirm

import search
from search.cli.flags import takes
from search.requests.studies import DashboardRequest, NamedRequest, WorkerRequest
from search.text import printable


@takes(WorkerRequest)
def worker(request: WorkerRequest) -> None:
    """Attach this machine and work on queued trials."""
    search.worker.execute(request)


@takes(DashboardRequest)
def dashboard(request: DashboardRequest) -> None:
    """Browse the studies in a read-only optuna-dashboard."""
    search.dashboard.execute(request)


@takes(NamedRequest)
def cancel(request: NamedRequest) -> None:
    """Stop a study. Its results and checkpoints are kept, so it can be resumed."""
    search.cancel.execute(request)


@takes(NamedRequest)
def retry(request: NamedRequest) -> None:
    """Queue a study's failed trials again, and resume it if it was cancelled."""
    search.retry.execute(request)


@takes(NamedRequest)
def delete(
    request: NamedRequest,
    yes: Annotated[
        bool, Option("--yes", help="Do not ask first. Scripts are never asked.")
    ] = False,
) -> None:
    """Remove a study with its stages, results, weights and checkpoints."""
    if not yes and sys.stdin.isatty():
        study = search.status(request.name, storage=request.storage)[0]
        question = f"Delete {printable(study.name)} with its {study.complete} complete trials?"
        if not (study.stage or confirm(question, err=True)):  # a stage is refused anyway
            raise Exit(1)
    search.delete.execute(request)
