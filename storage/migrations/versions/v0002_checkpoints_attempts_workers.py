"""Checkpoints, each attempt's ending, the list of workers, cancelling and retrying."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column(
        "search_studies",
        sa.Column("cancelled", sa.Boolean, nullable=False, server_default=sa.false()),
    )
    op.add_column("search_studies", sa.Column("planning_until", sa.Double))
    for column in (
        sa.Column("epoch", sa.Integer, nullable=False, server_default="0"),
        sa.Column("epochs", sa.Integer),
        sa.Column("saved_epoch", sa.Integer, nullable=False, server_default="0"),
        sa.Column("retry_of", sa.Integer),
    ):
        op.add_column("search_jobs", column)
    op.create_table(
        "search_checkpoints",
        sa.Column("job_id", sa.Integer, sa.ForeignKey("search_jobs.id"), primary_key=True),
        sa.Column("part", sa.Integer, primary_key=True),
        sa.Column("data", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "search_attempts",
        sa.Column("job_id", sa.Integer, sa.ForeignKey("search_jobs.id"), primary_key=True),
        sa.Column("attempt", sa.Integer, primary_key=True),
        sa.Column("worker", sa.Text, nullable=False),
        sa.Column("started_at", sa.Double, nullable=False),
        sa.Column("seen_at", sa.Double, nullable=False),
        sa.Column("from_epoch", sa.Integer, nullable=False),
        sa.Column("saved_epoch", sa.Integer),
        sa.Column("ending", sa.Text),
        sa.Column("reason", sa.Text),
    )
    # Until now only a job's last attempt was recorded.
    op.execute(
        """
        INSERT INTO search_attempts
            (job_id, attempt, worker, started_at, seen_at, from_epoch, ending, reason)
        SELECT id, attempt, worker, started_at, COALESCE(finished_at, started_at), 0,
            CASE state WHEN 'COMPLETE' THEN 'complete' WHEN 'FAIL' THEN 'failed' END,
            CASE state WHEN 'FAIL' THEN error END
        FROM search_jobs WHERE worker IS NOT NULL
        """
    )
    op.create_table(
        "search_workers",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("host", sa.Text, nullable=False),
        sa.Column("device", sa.Text, nullable=False),
        sa.Column("only_root_id", sa.Uuid),
        sa.Column("lease_seconds", sa.Double, nullable=False),
        sa.Column("seen_at", sa.Double, nullable=False),
    )
