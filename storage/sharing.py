"""Jobs with one result have one artifact. One of them holds it, and the others point to that."""

from sqlalchemy import ColumnElement, Connection, Select, delete, func, insert, select, update

from storage.blobs import JobId
from storage.schema import IS_SHARING, SHARED_ARTIFACT, artifacts, needs


def holder_of(job_id: JobId) -> ColumnElement[int]:
    """Give the id under which this job's artifact is stored. A delete may change it at any time."""
    link = needs.alias("link")
    shared = select(link.c.needed_id).filter_by(job_id=job_id, position=SHARED_ARTIFACT)
    return func.coalesce(shared.scalar_subquery(), job_id)


def share_artifact(connection: Connection, job_id: int, twin_id: int) -> None:
    stored = select(artifacts.c.job_id).filter_by(job_id=holder_of(twin_id), part=0)
    if holder := connection.scalar(stored):
        link = {"job_id": job_id, "position": SHARED_ARTIFACT, "needed_id": holder}
        connection.execute(insert(needs).values(link))


def pass_on_artifacts(connection: Connection, leaving: Select[int]) -> None:
    """Before these jobs are deleted, give each artifact that others share to one of those."""
    connection.execute(delete(needs).where(IS_SHARING, needs.c.job_id.in_(leaving)))
    shared = select(needs.c.needed_id, func.min(needs.c.job_id)).group_by(needs.c.needed_id)
    heirs = connection.execute(shared.where(IS_SHARING, needs.c.needed_id.in_(leaving))).all()
    for holder, heir in heirs:
        connection.execute(update(artifacts).filter_by(job_id=holder).values(job_id=heir))
        connection.execute(delete(needs).where(IS_SHARING).filter_by(job_id=heir))
        others = update(needs).where(IS_SHARING).filter_by(needed_id=holder)
        connection.execute(others.values(needed_id=heir))
