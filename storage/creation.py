"""Create a search, add its stages and conclude it. Each is all or nothing, and safe to repeat."""

import uuid
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from sqlalchemy import Connection, delete, exists, func, insert, select, update

from storage.blobs import write_blob
from storage.database import Database, Rows
from storage.new_job import NewJob
from storage.reuse import FinishedJobs, has_model
from storage.schema import (
    COMPLETE,
    SUPPORT,
    TRIAL,
    UNFINISHED,
    artifacts,
    jobs,
    manifests,
    needs,
    rows,
    studies,
)
from storage.sharing import share_artifact
from storage.studies import JobRow, Json, StudyRow, read_studies

STAGE_SEPARATOR = "/"


Stages = Mapping[str | None, Sequence[NewJob]]  # None holds the root's own jobs


def create_search(
    db: Database, name: str, definition: Json, stages: Stages, manifest: bytes | None = None
) -> StudyRow:
    """If the name is taken, return that study and write nothing."""
    with db.lock("studies") as connection:
        if existing := read_studies(connection, studies.c.name == name):
            return existing[0]
        root_id = uuid.uuid4()
        root = StudyRow(root_id, name, root_id, None, definition, is_open=True, verdict=None)
        connection.execute(
            insert(studies).values(**vars(root), position=0, created_at=db.backend.now)
        )
        _write_manifest(connection, root, manifest)
        _Writer(db, connection, [root]).add(stages)
        return root


def add_stages(db: Database, root: StudyRow, stages: Stages, seen: Sequence[JobRow] = ()) -> None:
    """Add what was planned from the jobs `seen`, unless the search has changed meanwhile."""
    with db.lock("studies") as connection:
        existing = read_studies(connection, studies.c.root_id == root.id)
        is_same = existing and existing[0].is_open and existing[0].definition == root.definition
        if is_same and _has_only(connection, root, seen):
            _Writer(db, connection, existing).add(stages)


def extend_search(
    db: Database,
    seen: Sequence[StudyRow],
    seen_jobs: Sequence[JobRow],
    definition: Json,
    stages: Stages,
    manifest: bytes | None,
) -> None:
    """Give a search a larger definition and more jobs, unless it differs from what was seen."""
    root = seen[0]
    with db.lock("studies") as connection:
        existing = read_studies(connection, studies.c.root_id == root.id)
        if existing == list(seen) and _has_only(connection, root, seen_jobs):
            _Writer(db, connection, [replace(root, definition=definition), *seen[1:]]).add(stages)
            _write_manifest(connection, root, manifest)
            of_search = update(studies).filter_by(root_id=root.id)
            connection.execute(of_search.values(definition=definition))
            connection.execute(of_search.filter_by(id=root.id).values(is_open=True))


def write_rows(
    db: Database, root: StudyRow, listed: Sequence[Json], seen: Sequence[JobRow]
) -> None:
    """Replace an open search's rows, unless it has other jobs by now than those `seen`."""
    with db.lock("studies") as connection:
        is_open = connection.scalar(select(studies.c.is_open).filter_by(id=root.id))
        if is_open and _has_only(connection, root, seen):
            connection.execute(delete(rows).filter_by(root_id=root.id))
            for position, row in enumerate(listed):
                connection.execute(insert(rows).values(root_id=root.id, position=position, row=row))


def conclude(db: Database, root: StudyRow, verdict: Json | None) -> None:
    still_open = update(studies).where(studies.c.id == root.id, studies.c.is_open)
    with db.lock("studies") as connection:
        stored = connection.scalar(select(studies.c.definition).filter_by(id=root.id))
        if _is_settled(connection, root) and stored == root.definition:  # it may have grown
            connection.execute(still_open.values(is_open=False, verdict=verdict))


def _write_manifest(connection: Connection, root: StudyRow, manifest: bytes | None) -> None:
    if manifest:
        connection.execute(delete(manifests).filter_by(root_id=root.id))
        connection.execute(insert(manifests).values(root_id=root.id, data=manifest))


def _has_only(connection: Connection, root: StudyRow, seen: Sequence[JobRow]) -> bool:
    """False if a racing worker has added jobs, or a failed one was queued again."""
    counts = select(func.count(), func.count().filter(jobs.c.state.in_(UNFINISHED)))
    total, unfinished = connection.execute(counts.where(jobs.c.root_id == root.id)).one()
    return bool(total == len(seen) and unfinished <= sum(job.state in UNFINISHED for job in seen))


def _is_settled(connection: Connection, root: StudyRow) -> bool:
    """False if the search was retried or deleted while its next step was being worked out."""
    unfinished = exists().where(jobs.c.root_id == root.id, jobs.c.state.in_(UNFINISHED))
    return bool(connection.scalar(select(~unfinished).where(studies.c.id == root.id)))


class _Writer:
    """Inserts jobs after their needs. A search has only trials and dropped models twice."""

    def __init__(self, db: Database, connection: Connection, existing: Sequence[StudyRow]) -> None:
        self.db, self.connection, self.root = db, connection, existing[0]
        self.study_ids = {study.stage: study.id for study in existing}
        self.listed: dict[str, tuple[NewJob, uuid.UUID]] = {}
        taken = select(jobs.c.study_id, jobs.c.role).where(jobs.c.root_id == self.root.id)
        self.numbers = Counter(map(tuple, connection.execute(taken)))
        self.finished = FinishedJobs(lambda query: connection.execute(query).all())

    def add(self, stages: Stages) -> None:
        study_ids = self.study_ids
        for stage in stages:
            if stage and stage not in study_ids:
                study_ids[stage] = self._add_study(stage, position=len(study_ids))
        wanted = [(job, study_ids[stage]) for stage, listed in stages.items() for job in listed]
        # A job that is both listed and needed keeps the place where it is first listed.
        self.listed = {job.key: (job, study_id) for job, study_id in reversed(wanted)}
        for job, study_id in wanted:
            if job.role == TRIAL or not self._stored(job):
                self._insert(job, study_id)

    def _add_study(self, stage: str, position: int) -> uuid.UUID:
        root, study_id = self.root, uuid.uuid4()
        name = f"{root.name}{STAGE_SEPARATOR}{stage}"
        study = StudyRow(
            study_id, name, root.id, stage, root.definition, is_open=False, verdict=None
        )
        values = vars(study) | {"position": position, "created_at": self.db.backend.now}
        self.connection.execute(insert(studies).values(values))
        return study_id

    def _stored(self, job: NewJob) -> Rows:
        """Lock the search's equal jobs, so that none drops its model while a need is added."""
        equal = select(jobs.c.id, jobs.c.result).filter_by(key=job.key, root_id=self.root.id)
        return self.connection.execute(equal.order_by(jobs.c.id).with_for_update(read=True)).all()

    def _meet(self, need: NewJob) -> int:
        """Return the id of a job that builds what is needed, and insert one if there is none."""
        home = self.root.id
        if not (stored := self._stored(need)):
            need, home = self.listed.get(need.key, (need, home))
        found: int | None = next((job.id for job in stored if has_model(job.result)), None)
        if not found and need.role == SUPPORT:
            found = self.finished.builder_of(need)  # finished, as its search may have no workers
        return found or self._insert(need, home, is_needed=True)

    def _insert(self, job: NewJob, study_id: uuid.UUID, is_needed: bool = False) -> int:
        needed = list(map(self._meet, job.needs))
        row = insert(jobs).values(
            study_id=study_id,
            root_id=self.root.id,
            role=job.role,
            number=self.numbers[study_id, job.role],
            spec=job.spec,
            key=job.key,
            searched=job.searched,
        )
        self.numbers[study_id, job.role] += 1
        job_id: int = self.connection.execute(row.returning(jobs.c.id)).scalar_one()
        if twin := self.finished.twin_of(job, is_needed, self._built_at(needed)):
            self._copy_outcome(job_id, *twin)
        if job.artifact:
            write_blob(self.connection, artifacts, job_id, job.artifact())
            self.connection.execute(
                update(jobs).filter_by(id=job_id).values(state=COMPLETE, progress=1)
            )
        if needed:
            links = [
                {"job_id": job_id, "position": p, "needed_id": n} for p, n in enumerate(needed)
            ]
            self.connection.execute(insert(needs), links)
        return job_id

    def _built_at(self, job_ids: Sequence[int]) -> float:
        latest = select(func.max(jobs.c.finished_at)).where(jobs.c.id.in_(job_ids))
        return (self.connection.scalar(latest) or 0) if job_ids else 0

    def _copy_outcome(self, job_id: int, twin_id: int, outcome: Json) -> None:
        share_artifact(self.connection, job_id, twin_id)
        self.connection.execute(update(jobs).filter_by(id=job_id).values(outcome))
