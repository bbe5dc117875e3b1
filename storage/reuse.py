"""Find the finished jobs, of any search, that a new job can build on or take its result from."""

from collections import Counter
from itertools import takewhile

from sqlalchemy import select

from storage.database import Database, Read, Rows
from storage.new_job import NewJob
from storage.schema import COMPLETE, IS_SHARING, MODEL_DROPPED, jobs, needs, studies
from storage.studies import Json, StudyRow

REUSED_FROM = "reused_from"  # in a copied result: the search that ran the job
_OUTCOME = ("state", "progress", "result", "predictions", "worker", "started_at", "finished_at")


def has_model(result: Json | None) -> bool:
    """Return whether a job can be built on, now or once it has finished."""
    return MODEL_DROPPED not in (result or {})


def _with_models(latest_first: Rows) -> Rows:
    """Stop at a dropped model, since its training has replaced the older ones too."""
    return list(takewhile(lambda job: has_model(job.result), latest_first))


class FinishedJobs:
    """Of several equal jobs it offers the latest, so a fresh training replaces the older ones."""

    def __init__(self, read: Read) -> None:
        self.read = read
        self.keys = {key for (key,) in read(select(jobs.c.key).filter_by(state=COMPLETE))}

    def builder_of(self, need: NewJob) -> int | None:
        """Return the id of a job that has built what this need would build."""
        return next((job.id for job in _with_models(self._equal_to(need, "result"))), None)

    def twin_of(
        self, job: NewJob, is_needed: bool = False, since: float = 0
    ) -> tuple[int, Json] | None:
        """Return the id of a job with the result that this one would have, and that outcome.

        One that finished before `since` was built on other trainings than this one is.
        """
        equal = self._equal_to(job, *_OUTCOME, "curve") if job.takes_twin else []
        equal = [twin for twin in equal if (twin.finished_at or 0) >= since]
        twin = next(iter(_with_models(equal) if is_needed else equal), None)
        if twin is None:
            return None
        value = twin.result["metrics"].get(job.spec["objective"])
        # Under another objective, only the end of the learning curve is known.
        ending = [(epoch, value) for epoch, _ in twin.curve[-1:]]
        return twin.id, {name: getattr(twin, name) for name in _OUTCOME} | {
            "result": {REUSED_FROM: twin.name} | twin.result,
            "value": value,
            "curve": twin.curve if twin.key == job.key else ending,
        }

    def _equal_to(self, job: NewJob, *columns: str) -> Rows:
        if not (keys := self.keys.intersection([] if job.fresh else [job.key, *job.aliases])):
            return []
        return self.read(
            select(*jobs.c["id", "key", *columns], studies.c.name)
            .join(studies, studies.c.id == jobs.c.root_id)
            .where(jobs.c.key.in_(keys), jobs.c.state == COMPLETE)
            .order_by(jobs.c.finished_at.desc().nulls_last(), jobs.c.id)
        )


def count_copied(db: Database, root: StudyRow) -> Counter[str]:
    """Count the search's jobs whose results are copies, by the search that ran them."""
    copies = select(jobs.c.result).filter_by(root_id=root.id, state=COMPLETE, attempt=0)
    results = (result for (result,) in db.read(copies.order_by(jobs.c.id)) if result)
    return Counter(result[REUSED_FROM] for result in results if REUSED_FROM in result)


def count_borrowed(db: Database, root: StudyRow) -> Counter[str]:
    """Count the trainings of other searches that this one builds on, by those searches."""
    user = jobs.alias("user")
    borrowed = (
        select(jobs.c.id, studies.c.name)
        .join(studies, studies.c.id == jobs.c.root_id)
        .join(needs, needs.c.needed_id == jobs.c.id)
        .join(user, user.c.id == needs.c.job_id)
        .where(user.c.root_id == root.id, jobs.c.root_id != root.id, ~IS_SHARING)
        .where(jobs.c.finished_at.is_not(None))  # pretrained weights were never trained here
        .distinct()
    )
    return Counter(name for _, name in db.read(borrowed.order_by(jobs.c.id)))
