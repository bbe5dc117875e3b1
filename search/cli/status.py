"""`search status`."""

import time
from datetime import timedelta
from typing import Annotated

from rich.live import Live
from typer import Option

import search
from search.cli import tables
from search.cli.flags import AsJson, takes
from search.records import StudyStatus, WorkerStatus
from search.render.table import Cell, Number, Table
from search.render.terminal import say, show, show_json, stdout
from search.requests.studies import StatusRequest
from search.results.status import read_statuses, read_workers
from search.results.studies import job_label, require_study
from spaces.errors import InputError
from storage.activity import latest_failed_attempts
from storage.database import Database
from storage.errors import Unreachable

WATCH_SECONDS = 2
FAILED_ATTEMPTS_SHOWN = 20


@takes(StatusRequest)
def status(
    request: StatusRequest,
    watch: Annotated[
        bool, Option("--watch", help="Keep it up to date until nothing is left to run.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Show each study's trials by state, the time left and the workers."""
    if watch and as_json:
        raise InputError("Give --watch or --json, not both.")
    name, studies = request.name, search.status.execute(request)
    if as_json:
        show_json(studies)
        return
    with Database(request.storage) as db:
        if watch:
            studies = _watch(db, name, studies)
        if not studies:
            say(f"There are no studies in {db}. Try: search start --taxonomy reweighting")
        if blocks := _blocks(db, name, studies):
            tables.show_blocks(*blocks)


def _watch(db: Database, name: str | None, studies: list[StudyStatus]) -> list[StudyStatus]:
    console, blocks = stdout(), _blocks(db, name, studies)
    with Live(console=console, auto_refresh=False, transient=True) as live:
        while not all(study.finished or study.cancelled for study in studies):
            if console.is_terminal:
                live.update(tables.render(*blocks), refresh=True)
            else:
                show(tables.render(*blocks), "")
            time.sleep(WATCH_SECONDS)
            try:
                studies = read_statuses(db, name)
                blocks = _blocks(db, name, studies)
            except Unreachable as error:
                blocks = [str(error)]
    return studies


def _blocks(db: Database, name: str | None, studies: list[StudyStatus]) -> list[str | Table]:
    blocks: list[str | Table] = []
    if studies:
        headers = ["study", "waiting", "running", "complete", "failed", ""]
        blocks.append(Table(headers, [_study_row(study) for study in studies]))
    if workers := (read_workers(db) if name is None else studies[0].workers):
        blocks.append(Table.of(map(_worker_row, workers)))
    # Over all studies, only the troubles of those that are still going.
    for study in studies[:1] if name else [s for s in studies if not (s.stage or s.finished)]:
        blocks += _attempts(db, study)
    return blocks


def _study_row(study: StudyStatus) -> list[Cell]:
    counts = (study.waiting, study.running, study.complete, study.failed)
    if study.finished or study.cancelled:
        note = "finished" if study.finished else "cancelled"
        note = "stopped by an upgrade" if study.stopped_by_upgrade else note
    elif study.eta is not None:
        note = f"ETA {timedelta(seconds=study.eta)}"
        note += ", and more stages may follow" if study.has_later_stages else ""
    else:
        is_unserved = not study.stage and all(worker.lost for worker in study.workers)
        note = "no worker" if is_unserved else ""
    return [study.name, *counts, note]


def _worker_row(worker: WorkerStatus) -> dict[str, Cell]:
    return {
        "worker": worker.name.rpartition("/")[0],
        "device": worker.device,
        "study": worker.study or "",
        "job": worker.job or "idle",
        "epoch": Number(f"{worker.epoch} of {worker.epochs}" if worker.epochs else ""),
        "last seen": Number(f"{worker.last_seen:.0f} s ago{' (lost)' if worker.lost else ''}"),
    }


def _attempts(db: Database, study: StudyStatus) -> list[str | Table]:
    if not study.endings:
        return []
    counts = ", ".join(f"{count} {ending}" for ending, count in study.endings.items())
    line = f"Attempts in {study.name}: {counts}."
    rows = []
    for failed in latest_failed_attempts(db, require_study(db, study.name), FAILED_ATTEMPTS_SHOWN):
        label, attempt = job_label(failed.role, failed.number, failed.spec), failed.attempt
        ending = str(attempt.ending), attempt.reason or ""
        rows.append((label, attempt.attempt, attempt.worker, *ending))
    if len(rows) == FAILED_ATTEMPTS_SHOWN:
        line += " The latest without a result (`search trials --json` has all):"
    return [Table(["job", "attempt", "worker", "ending", "reason"], rows, line) if rows else line]
