"""A job's artifact or checkpoint, as rows of its blob table."""

from sqlalchemy import Connection, ScalarSelect, Table, delete, insert, select

PART_BYTES = 4 * 2**20


def write_blob(connection: Connection, table: Table, job_id: int, blob: bytes) -> None:
    """Replace the job's blob. An empty one leaves no row."""
    connection.execute(delete(table).where(table.c.job_id == job_id))
    for part, start in enumerate(range(0, len(blob), PART_BYTES)):
        data = blob[start : start + PART_BYTES]
        connection.execute(insert(table).values(job_id=job_id, part=part, data=data))


def read_blob(
    connection: Connection, table: Table, job_id: int | ScalarSelect[int]
) -> bytes | None:
    parts = select(table.c.data).where(table.c.job_id == job_id).order_by(table.c.part)
    return b"".join(connection.scalars(parts)) or None
