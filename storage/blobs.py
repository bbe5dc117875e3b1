"""A job's artifact or checkpoint, as rows of its blob table.

It travels in pieces that take a moment each, whatever the link's speed. So Postgres does not take
an upload for an idle transaction, and a worker can renew its lease during a download.
"""

import time
from collections.abc import Iterator
from dataclasses import dataclass

from sqlalchemy import ColumnElement, Connection, LargeBinary, Table, delete, func, insert, select

from storage.database import Read

FIRST_BYTES, LEAST_BYTES, PART_BYTES = 2**16, 2**14, 4 * 2**20
PIECE_SECONDS = 2.0

JobId = int | ColumnElement[int]


@dataclass
class _PieceSizer:
    seconds: float  # that a piece should take
    size: int = FIRST_BYTES

    def spans(self, length: int) -> Iterator[slice]:
        """Cut a length up, sizing each span by how long the caller took over the last."""
        start = 0
        while start < length:
            span, began = slice(start, min(length, start + self.size)), time.monotonic()
            yield span
            rate = (span.stop - start) / max(time.monotonic() - began, 1e-6)
            self.size = max(LEAST_BYTES, min(int(rate * self.seconds), 4 * self.size, PART_BYTES))
            start = span.stop


def write_blob(connection: Connection, table: Table, job_id: int, blob: bytes) -> None:
    """Replace the job's blob. An empty one leaves no row."""
    connection.execute(delete(table).where(table.c.job_id == job_id))
    for part, span in enumerate(_PieceSizer(PIECE_SECONDS).spans(len(blob))):
        connection.execute(insert(table).values(job_id=job_id, part=part, data=blob[span]))


def read_blob(
    read: Read, table: Table, job_id: JobId, seconds: float = PIECE_SECONDS
) -> bytes | None:
    """Return the job's blob, or None if there is none or if it is removed meanwhile."""
    of_job = table.c.job_id == job_id
    parts = select(table.c.part, func.length(table.c.data)).where(of_job).order_by(table.c.part)
    sizer, pieces = _PieceSizer(seconds), []
    for part, length in read(parts):
        for span in sizer.spans(length):
            start, size = span.start + 1, span.stop - span.start
            data = func.substr(table.c.data, start, size, type_=LargeBinary)
            rows = read(select(data).where(of_job, table.c.part == part))
            if not rows:
                return None
            pieces.append(rows[0][0])
    return b"".join(pieces) or None
