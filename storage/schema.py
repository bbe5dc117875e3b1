"""Our tables, beside Optuna's. Every change here needs a file in migrations/versions."""

from sqlalchemy import (
    JSON,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
    Uuid,
    false,
)

VERSION = "0004"
VERSION_TABLE = "search_schema_version"
MAX_INTEGER = 2**31 - 1  # that an Integer column holds on Postgres

# Optuna's names for a trial's states.
WAITING, RUNNING, COMPLETE, FAIL = "WAITING", "RUNNING", "COMPLETE", "FAIL"
UNFINISHED = (WAITING, RUNNING)

# A job's role in its study.
TRIAL = "trial"  # a sampled setting; the only role that Optuna gets to see
REPEAT = "repeat"  # a chosen recipe, run on a fresh seed or on the test set
SUPPORT = "support"  # what others need or are compared with: a generator, the baseline

# How an attempt at a job ended.
DONE, FAILED, CRASHED, LOST = "complete", "failed", "crashed", "lost"
HANDED_BACK, DECLINED, CANCELLED = "handed back", "declined", "cancelled"

metadata = MetaData()

# A search is a root study and the studies that are its stages. Most searches have no stages.
studies = Table(
    "search_studies",
    metadata,
    Column("id", Uuid, primary_key=True),
    Column("name", Text, nullable=False, unique=True),
    Column("root_id", Uuid, nullable=False),  # its own id, for a root
    Column("stage", Text),
    Column("position", Integer, nullable=False),  # within the search
    Column("definition", JSON, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("is_open", Boolean, nullable=False),  # a root that is yet to be concluded
    Column("verdict", JSON),
    Column("cancelled", Boolean, nullable=False, server_default=false()),  # of a root
    Column("planning_until", Double),  # a lease on working out its next stage or its verdict
    # An upgrade has converted it. It can be read, and takes no more jobs.
    Column("sealed", Boolean, nullable=False, server_default=false()),
)

# What a search compares, such as a benchmark's methods. Each row names its jobs by their ids.
rows = Table(
    "search_rows",
    metadata,
    Column("root_id", Uuid, ForeignKey(studies.c.id), primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("row", JSON, nullable=False),
)

# The files that a search started with, if its images are a user's own.
manifests = Table(
    "search_manifests",
    metadata,
    Column("root_id", Uuid, ForeignKey(studies.c.id), primary_key=True),
    Column("data", LargeBinary, nullable=False),
)

# Times are Unix seconds on the database's clock, so workers' clocks need not agree.
jobs = Table(
    "search_jobs",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("study_id", Uuid, ForeignKey(studies.c.id), nullable=False),
    Column("root_id", Uuid, ForeignKey(studies.c.id), nullable=False),
    Column("role", Text, nullable=False),
    Column("number", Integer, nullable=False),
    Column("spec", JSON, nullable=False),
    Column("key", Text, nullable=False),  # a hash of the spec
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
    Column("epoch", Integer, nullable=False, server_default="0"),  # finished so far
    Column("epochs", Integer),  # known once the job has begun
    Column("saved_epoch", Integer, nullable=False, server_default="0"),  # of its checkpoint
    Column("retry_of", Integer),  # the number of the failed trial that this one repeats
    UniqueConstraint("study_id", "role", "number"),
    Index("search_jobs_by_state", "state", "id"),
    Index("search_jobs_by_root", "root_id", "state"),
    Index("search_jobs_by_key", "key"),
    Index("search_jobs_by_published", "published"),
    sqlite_autoincrement=True,  # a worker's stale claim must never match a later job
)

# A job is not handed out until the jobs that it needs have finished.
# A job that took another's result has one more row, which names the job that holds their artifact.
SHARED_ARTIFACT = -1  # that row's position
needs = Table(
    "search_needs",
    metadata,
    Column("job_id", Integer, ForeignKey(jobs.c.id), primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("needed_id", Integer, ForeignKey(jobs.c.id), nullable=False),
)
IS_SHARING = needs.c.position == SHARED_ARTIFACT
MODEL_DROPPED = "model_dropped"  # in the result of a job that none needed, and none can build on


def _blob_table(name: str) -> Table:
    """One blob a job, in parts small enough for any driver."""
    return Table(
        name,
        metadata,
        Column("job_id", Integer, ForeignKey(jobs.c.id), primary_key=True),
        Column("part", Integer, primary_key=True),
        Column("data", LargeBinary, nullable=False),
    )


artifacts = _blob_table("search_artifacts")  # what a job built
checkpoints = _blob_table("search_checkpoints")  # where an unfinished job stands

attempts = Table(
    "search_attempts",
    metadata,
    Column("job_id", Integer, ForeignKey(jobs.c.id), primary_key=True),
    Column("attempt", Integer, primary_key=True),
    Column("worker", Text, nullable=False),
    Column("started_at", Double, nullable=False),
    Column("seen_at", Double, nullable=False),  # its last sign of life, or its end
    Column("from_epoch", Integer, nullable=False),
    Column("saved_epoch", Integer),  # the job's, when the attempt ended
    Column("ending", Text),
    Column("reason", Text),
)

# For `search status` alone. Leases do not depend on it.
workers = Table(
    "search_workers",
    metadata,
    Column("name", Text, primary_key=True),
    Column("host", Text, nullable=False),
    Column("device", Text, nullable=False),
    Column("only_root_id", Uuid),
    Column("lease_seconds", Double, nullable=False),
    Column("seen_at", Double, nullable=False),
)
