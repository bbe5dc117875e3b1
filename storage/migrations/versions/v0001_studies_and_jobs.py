"""Studies and their jobs."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "search_studies",
        sa.Column("id", sa.Uuid, primary_key=True),
        sa.Column("name", sa.Text, nullable=False, unique=True),
        sa.Column("root_id", sa.Uuid, nullable=False),
        sa.Column("stage", sa.Text),
        sa.Column("position", sa.Integer, nullable=False),
        sa.Column("definition", sa.JSON, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("is_open", sa.Boolean, nullable=False),
        sa.Column("verdict", sa.JSON),
    )
    op.create_table(
        "search_jobs",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("study_id", sa.Uuid, sa.ForeignKey("search_studies.id"), nullable=False),
        sa.Column("root_id", sa.Uuid, sa.ForeignKey("search_studies.id"), nullable=False),
        sa.Column("role", sa.Text, nullable=False),
        sa.Column("number", sa.Integer, nullable=False),
        sa.Column("spec", sa.JSON, nullable=False),
        sa.Column("key", sa.Text, nullable=False),
        sa.Column("searched", sa.JSON, nullable=False),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("attempt", sa.Integer, nullable=False),
        sa.Column("crashes", sa.Integer, nullable=False),
        sa.Column("worker", sa.Text),
        sa.Column("lease_expires_at", sa.Double),
        sa.Column("started_at", sa.Double),
        sa.Column("finished_at", sa.Double),
        sa.Column("progress", sa.Double, nullable=False),
        sa.Column("curve", sa.JSON, nullable=False),
        sa.Column("value", sa.Double),
        sa.Column("result", sa.JSON),
        sa.Column("predictions", sa.JSON),
        sa.Column("error", sa.Text),
        sa.Column("published", sa.Boolean, nullable=False),
        sa.UniqueConstraint("study_id", "role", "number"),
        sqlite_autoincrement=True,
    )
    op.create_index("search_jobs_by_state", "search_jobs", ["state", "id"])
    op.create_index("search_jobs_by_published", "search_jobs", ["published"])
    op.create_index("search_jobs_by_root", "search_jobs", ["root_id", "state"])
    op.create_index("search_jobs_by_key", "search_jobs", ["key"])
    op.create_table(
        "search_needs",
        sa.Column("job_id", sa.Integer, sa.ForeignKey("search_jobs.id"), primary_key=True),
        sa.Column("position", sa.Integer, primary_key=True),
        sa.Column("needed_id", sa.Integer, sa.ForeignKey("search_jobs.id"), nullable=False),
    )
    op.create_table(
        "search_artifacts",
        sa.Column("job_id", sa.Integer, sa.ForeignKey("search_jobs.id"), primary_key=True),
        sa.Column("part", sa.Integer, primary_key=True),
        sa.Column("data", sa.LargeBinary, nullable=False),
    )
