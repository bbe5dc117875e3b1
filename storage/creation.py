"""Create a search, add its stages and conclude it. Each is all or nothing, and safe to repeat."""

import hashlib
import json
import uuid
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from sqlalchemy import Connection, exists, insert, literal, select, update

from storage.blobs import write_blob
from storage.database import Database
from storage.schema import (
    COMPLETE,
    SUPPORT,
    TRIAL,
    UNFINISHED,
    artifacts,
    jobs,
    needs,
    studies,
)
from storage.studies import Json, StudyRow, find_study, studies_of_search

STAGE_SEPARATOR = "/"


@dataclass(frozen=True)
class NewJob:
    role: str
    spec: Json
    searched: Json = field(default_factory=dict)  # for Optuna: name → {"value", "distribution"}
    needs: Sequence["NewJob"] = ()
    artifact: Callable[[], bytes] | None = None  # of a job that is complete from the start
    accepts_twin: Callable[[Json], bool] | None = None  # by its result; None always runs anew

    @cached_property
    def key(self) -> str:
        return job_key(self.spec)


def job_key(spec: Json) -> str:
    return hashlib.sha256(json.dumps(spec, sort_keys=True).encode()).hexdigest()


Stages = Mapping[str | None, Sequence[NewJob]]  # None holds the root's own jobs


def create_search(db: Database, name: str, definition: Json, stages: Stages) -> StudyRow:
    """If the name is taken, return that study and write nothing."""
    with db.lock("studies") as connection:
        if existing := find_study(db, name):
            return existing
        root_id = uuid.uuid4()
        root = StudyRow(root_id, name, root_id, None, definition, is_open=True, verdict=None)
        connection.execute(
            insert(studies).values(**vars(root), position=0, created_at=db.backend.now)
        )
        _Writer(db, connection, root).add(stages, first_position=1)
        return root


def add_stages(db: Database, root: StudyRow, stages: Stages) -> None:
    """Does nothing if a racing worker has added them."""
    with db.lock("studies") as connection:
        existing = studies_of_search(db, root.id)
        if not any(study.stage in stages for study in existing) and _is_settled(connection, root):
            _Writer(db, connection, root).add(stages, first_position=len(existing))


def extend_search(db: Database, root: StudyRow, definition: Json, stages: Stages) -> bool:
    """Add the stages and jobs that it lacks. False if its definition is no longer `root`'s."""
    with db.lock("studies") as connection:
        existing = studies_of_search(db, root.id)
        if not existing or existing[0].definition != root.definition:
            return False
        known = {study.stage for study in existing[1:]}
        lacking = {stage: listed for stage, listed in stages.items() if stage not in known}
        _Writer(db, connection, replace(root, definition=definition)).add(lacking, len(existing))
        connection.execute(update(studies).filter_by(root_id=root.id).values(definition=definition))
        connection.execute(update(studies).filter_by(id=root.id).values(is_open=True))
        return True


def conclude(db: Database, root: StudyRow, verdict: Json | None) -> None:
    still_open = update(studies).where(studies.c.id == root.id, studies.c.is_open)
    with db.lock("studies") as connection:
        stored = connection.scalar(select(studies.c.definition).filter_by(id=root.id))
        if _is_settled(connection, root) and stored == root.definition:  # a benchmark can grow
            connection.execute(still_open.values(is_open=False, verdict=verdict))


def _is_settled(connection: Connection, root: StudyRow) -> bool:
    """False if the search was retried or deleted while its next step was being worked out."""
    unfinished = exists().where(jobs.c.root_id == root.id, jobs.c.state.in_(UNFINISHED))
    return bool(connection.scalar(select(~unfinished).where(studies.c.id == root.id)))


class _Writer:
    """Inserts jobs after their needs. Only a trial is ever added twice to one search."""

    def __init__(self, db: Database, connection: Connection, root: StudyRow) -> None:
        self.db, self.connection, self.root = db, connection, root
        self.listed: dict[str, tuple[NewJob, uuid.UUID]] = {}
        taken = select(jobs.c.study_id, jobs.c.role).where(jobs.c.root_id == root.id)
        self.numbers = Counter(map(tuple, connection.execute(taken)))

    def add(self, stages: Stages, first_position: int) -> None:
        study_ids = {None: self.root.id} | {
            stage: self._add_study(stage, position)
            for position, stage in enumerate(filter(None, stages), first_position)
        }
        wanted = [(job, study_ids[stage]) for stage, listed in stages.items() for job in listed]
        # A job that is both listed and needed keeps the place where it is first listed.
        self.listed = {job.key: (job, study_id) for job, study_id in reversed(wanted)}
        for job, study_id in wanted:
            if job.role == TRIAL:
                self._insert(job, study_id)
            else:
                self._find_or_insert(job, study_id, reuse_across_searches=False)

    def _add_study(self, stage: str, position: int) -> uuid.UUID:
        root, study_id = self.root, uuid.uuid4()
        name = f"{root.name}{STAGE_SEPARATOR}{stage}"
        study = StudyRow(
            study_id, name, root.id, stage, root.definition, is_open=False, verdict=None
        )
        values = vars(study) | {"position": position, "created_at": self.db.backend.now}
        self.connection.execute(insert(studies).values(values))
        return study_id

    def _find_or_insert(self, job: NewJob, study_id: uuid.UUID, reuse_across_searches: bool) -> int:
        usable = jobs.c.root_id == self.root.id
        if reuse_across_searches:  # not an unfinished job: its search may have no workers
            usable |= jobs.c.state == COMPLETE
        found: int | None = self.connection.scalar(
            select(jobs.c.id).where(jobs.c.key == job.key, usable).limit(1)
        )
        return found or self._insert(job, study_id)

    def _insert(self, job: NewJob, study_id: uuid.UUID) -> int:
        needed = []
        for need in job.needs:
            need, home = self.listed.get(need.key, (need, self.root.id))
            needed.append(
                self._find_or_insert(need, home, reuse_across_searches=need.role == SUPPORT)
            )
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
        if job.accepts_twin:
            self._copy_finished_twin(job.key, job_id, job.accepts_twin)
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

    def _copy_finished_twin(self, key: str, job_id: int, accepts: Callable[[Json], bool]) -> None:
        """Another search may have run this very job."""
        outcome = jobs.c["state", "progress", "curve", "value", "result", "predictions", "worker"]
        twins = select(jobs.c.id, *outcome).filter_by(key=key, state=COMPLETE).order_by(jobs.c.id)
        usable = (twin for twin in self.connection.execute(twins).all() if accepts(twin.result))
        if found := next(usable, None):
            values = found._asdict()
            parts = select(literal(job_id), artifacts.c.part, artifacts.c.data)
            parts = parts.where(artifacts.c.job_id == values.pop("id"))
            self.connection.execute(insert(artifacts).from_select(list(artifacts.c), parts))
            self.connection.execute(update(jobs).filter_by(id=job_id).values(values))
