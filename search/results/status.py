"""Where studies stand: their counts, their workers and the time they have left."""

import uuid
from collections.abc import Sequence

from search.records import StudyStatus, WorkerStatus
from search.results.backlog import has_later_stages, read_backlog
from search.results.studies import all_studies, job_label, require_study
from storage import activity
from storage.creation import STAGE_SEPARATOR
from storage.database import Database
from storage.schema import COMPLETE, FAIL, RUNNING, TRIAL, WAITING
from storage.studies import JobRow, StudyRow, list_jobs, studies_of_search, tally


def read_statuses(db: Database, name: str | None) -> list[StudyStatus]:
    studies = all_studies(db)
    wanted = studies if name is None else _within(require_study(db, name), studies)
    roots = {study.id: study for study in studies if study.stage is None}
    workers = read_workers(db)
    return [_status(db, study, roots[study.root_id], workers) for study in wanted]


def read_workers(db: Database) -> list[WorkerStatus]:
    if not db.has_tables():
        return []
    studies = all_studies(db)
    names = {study.id: study.name for study in studies}
    held = {
        job.worker: job
        for study in studies
        if study.is_open
        for job in list_jobs(db, study, only_running=True)
    }
    return [_worker(*seen, held.get(seen[0].name), names) for seen in activity.list_workers(db)]


def _within(outer: StudyRow, studies: Sequence[StudyRow]) -> list[StudyRow]:
    return [study for study in studies if outer.id in (study.id, study.root_id)]


def _worker(
    row: activity.WorkerRow, silence: float, job: JobRow | None, names: dict[uuid.UUID, str]
) -> WorkerStatus:
    study_id = job.study_id if job else row.only_root_id
    return WorkerStatus(
        name=row.name,
        host=row.host,
        device=row.device,
        study=names.get(study_id) if study_id else None,
        job=job_label(job.role, job.number, job.spec) if job else None,
        trial=job.number if job and job.role == TRIAL else None,
        epoch=job.epoch if job else None,
        epochs=job.epochs if job else None,
        last_seen=round(silence, 1),
        lost=silence > row.lease_seconds,
    )


def _status(
    db: Database, study: StudyRow, root: StudyRow, workers: Sequence[WorkerStatus]
) -> StudyStatus:
    counts, backlog = tally(db, study), read_backlog(db, study, root)
    endings, seconds = activity.tally_attempts(db, study)
    finished = not (counts.unfinished or backlog.trials or study.is_open)

    def serves(worker: WorkerStatus) -> bool:
        if worker.study is None:
            return not (finished or root.cancelled)
        return study.name in (worker.study, worker.study.partition(STAGE_SEPARATOR)[0])

    serving = tuple(filter(serves, workers))
    busy = sum(worker.job is not None and not worker.lost for worker in serving)
    stages = studies_of_search(db, root.id) if root.is_open and not study.stage else []
    left, trained = counts.jobs + backlog.jobs - counts.progress, counts.progress - counts.reused
    return StudyStatus(
        name=study.name,
        stage=study.stage,
        waiting=counts.trials[WAITING] + backlog.trials,
        running=counts.trials[RUNNING],
        complete=counts.trials[COMPLETE],
        failed=counts.trials[FAIL],
        finished=finished,
        cancelled=root.cancelled and not finished,
        eta=round(left * seconds / trained / busy) if busy and trained > 0 else None,
        endings=endings,
        workers=serving,
        has_later_stages=has_later_stages(
            root, [stage.stage for stage in stages if tally(db, stage).unfinished]
        ),
        stopped_by_upgrade=root.sealed and not finished,
    )
