"""Our tables, beside Optuna's. Every change here needs a file in migrations/versions."""

from sqlalchemy import (
    JSON,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
    Uuid,
)

VERSION = "0001"
VERSION_TABLE = "search_schema_version"

# Optuna's names for a trial's states.
WAITING, RUNNING, COMPLETE, FAIL = "WAITING", "RUNNING", "COMPLETE", "FAIL"
UNFINISHED = (WAITING, RUNNING)

# The role of the jobs that are a study's trials. Jobs in other roles stay out of Optuna.
TRIAL = "trial"

metadata = MetaData()

studies = Table(
    "search_studies",
    metadata,
    Column("id", Uuid, primary_key=True),
    Column("name", Text, nullable=False, unique=True),
    Column("definition", JSON, nullable=False),
    Column("created_at", Double, nullable=False),
)

# Times are Unix seconds on the database's clock, so workers' clocks need not agree.
jobs = Table(
    "search_jobs",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("study_id", Uuid, ForeignKey(studies.c.id), nullable=False),
    Column("role", Text, nullable=False),
    Column("number", Integer, nullable=False),
    Column("spec", JSON, nullable=False),
    Column("searched", JSON, nullable=False),
    Column("state", Text, nullable=False, default=WAITING),
    Column("attempt", Integer, nullable=False, default=0),
    Column("crashes", Integer, nullable=False, default=0),
    Column("worker", Text),
    Column("lease_expires_at", Double),
    Column("started_at", Double),
    Column("finished_at", Double),
    Column("progress", Double, nullable=False, default=0),
    Column("curve", JSON, nullable=False, default=[]),
    Column("value", Double),
    Column("result", JSON),
    Column("predictions", JSON),
    Column("error", Text),
    Column("published", Boolean, nullable=False, default=False),
    UniqueConstraint("study_id", "role", "number"),
    Index("search_jobs_by_state", "state", "id"),
    Index("search_jobs_by_published", "published"),
    sqlite_autoincrement=True,  # a worker's stale claim must never match a later job
)
