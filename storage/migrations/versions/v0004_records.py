"""Every setting is spelled out, and a search's rows name their jobs by id.

The searches that exist are sealed. Their jobs keep their keys, so no new job takes their results.
"""

from typing import Any

import sqlalchemy as sa
from alembic import op

from storage.migrations.to_0004.choices import StoredJob
from storage.migrations.to_0004.optuna_marks import mark_optuna_copies
from storage.migrations.to_0004.rows import RowFinder
from storage.migrations.to_0004.settings import Speller
from storage.migrations.to_0004.stages import describe_stage

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    sealed = sa.Column("sealed", sa.Boolean, nullable=False, server_default=sa.false())
    op.add_column("search_studies", sealed)
    op.create_table(
        "search_rows",
        sa.Column("root_id", sa.Uuid, sa.ForeignKey("search_studies.id"), primary_key=True),
        sa.Column("position", sa.Integer, primary_key=True),
        sa.Column("row", sa.JSON, nullable=False),
    )
    op.create_table(
        "search_manifests",
        sa.Column("root_id", sa.Uuid, sa.ForeignKey("search_studies.id"), primary_key=True),
        sa.Column("data", sa.LargeBinary, nullable=False),
    )
    connection, metadata = op.get_bind(), sa.MetaData()
    metadata.reflect(connection, only=["search_rows", "search_jobs", "search_attempts"])
    studies, jobs, attempts = (
        metadata.tables[f"search_{n}"] for n in ("studies", "jobs", "attempts")
    )
    mark_optuna_copies(connection)
    roots = connection.execute(sa.select(studies).filter_by(stage=None)).all()
    # Later studies of the same folder inherited its order of images from such a study.
    experiments = [root.definition["experiment"] for root in roots]
    first_read = {stored["dataset"] for stored in experiments if "reading" not in stored}
    for root, experiment in zip(roots, experiments, strict=True):
        _convert(connection, metadata, root, experiment["dataset"] in first_read)

    # What was unfinished is stopped as by `search cancel`.
    connection.execute(sa.update(studies).values(sealed=True, cancelled=studies.c.is_open))
    stopped = {"state": "WAITING", "worker": None, "published": False}
    connection.execute(sa.update(jobs).filter_by(state="RUNNING").values(stopped))
    connection.execute(sa.update(attempts).filter_by(ending=None).values(ending="cancelled"))


def _convert(
    connection: sa.Connection, metadata: sa.MetaData, root: sa.Row[Any], is_first_read: bool
) -> None:
    studies, jobs, rows = (metadata.tables[f"search_{n}"] for n in ("studies", "jobs", "rows"))
    of_root = sa.select(*studies.c["id", "stage"]).filter_by(root_id=root.id).order_by("position")
    stages = {study.id: study.stage for study in connection.execute(of_root)}
    columns = jobs.c["id", "study_id", "role", "spec", "value", "result"]
    stored = connection.execute(sa.select(*columns).filter_by(root_id=root.id).order_by("id")).all()
    speller = Speller([job.spec for job in stored], [job.result or {} for job in stored])

    converted = []
    for job in stored:
        spec, result = speller.spec(job.spec), speller.result(job.spec["kind"], job.result)
        changes = {"spec": spec, "result": result} if result else {"spec": spec}
        connection.execute(sa.update(jobs).filter_by(id=job.id).values(changes))
        converted.append(
            StoredJob(job.id, stages[job.study_id], job.role, spec, job.value, result or {})
        )

    study, sizes = speller.definition(root.definition), root.definition.get("sizes", {})
    study["reads_folder_otherwise"] = is_first_read
    study["stages"] = [describe_stage(name, study, sizes) for name in stages.values()]
    connection.execute(sa.update(studies).filter_by(root_id=root.id).values(definition=study))
    for position, row in enumerate(RowFinder(study, converted, speller).rows(root.verdict)):
        connection.execute(sa.insert(rows).values(root_id=root.id, position=position, row=row))
