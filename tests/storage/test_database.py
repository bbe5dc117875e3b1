import os
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import inspect, text

from storage import schema
from storage.creation import create_search
from storage.database import Database
from storage.errors import Rejected, StorageError
from storage.mirror import Mirror
from storage.new_job import NewJob
from storage.studies import list_jobs, list_studies


def test_the_migrations_build_exactly_the_declared_schema(db):
    with db.transaction() as connection:
        context = MigrationContext.configure(
            connection, opts={"version_table": schema.VERSION_TABLE}
        )
        assert context.get_current_revision() == schema.VERSION
        assert compare_metadata(context, schema.metadata) == []


def test_racing_first_uses_all_succeed(url):
    def first_use(_):
        with Database(url) as db:
            db.set_up()
            Mirror(db)
            return create_search(db, "same", {}, {None: [NewJob(schema.TRIAL, {})]})

    with ThreadPoolExecutor(8) as pool:
        studies = list(pool.map(first_use, range(8)))
    assert len({study.id for study in studies}) == 1
    with Database(url) as db:
        assert len(list_jobs(db, studies[0])) == 1


def test_a_file_that_appears_while_it_is_being_opened_is_not_taken_for_read_only(
    tmp_path, monkeypatch
):
    file, access = tmp_path / "studies.db", os.access

    def look_and_then_create(path, mode):
        answer = access(path, mode)
        file.touch()
        return answer

    monkeypatch.setattr(os, "access", look_and_then_create)
    with Database(f"sqlite:///{file}") as db:
        assert not db.is_read_only


def test_looking_at_an_empty_database_creates_nothing(url, tmp_path):
    with Database(url) as db:
        assert not db.has_tables()
        assert list(tmp_path.iterdir()) == []
        assert inspect(db.engine).get_table_names() == []


def test_a_database_from_a_newer_release_is_refused_untouched(db):
    with db.transaction() as connection:
        connection.execute(text(f"UPDATE {schema.VERSION_TABLE} SET version_num = '9999'"))
    tables = inspect(db.engine).get_table_names()
    for use in (db.has_tables, db.set_up):
        with pytest.raises(StorageError, match=r"schema 9999.*Upgrade fscil-search"):
            use()
    assert inspect(db.engine).get_table_names() == tables


def test_a_sqlite_file_is_refused_on_a_second_host_until_it_is_said_to_have_moved(monkeypatch):
    with Database("sqlite:///shared.db") as db:
        db.set_up()
    monkeypatch.setattr(socket, "gethostname", lambda: "second")
    with pytest.raises(StorageError, match=r"Use Postgres.*delete .*shared\.db\.host"):
        Database("sqlite:///shared.db")
    Path("shared.db.host").unlink()
    with Database("sqlite:///shared.db") as db:
        assert db.has_tables()
    assert Path("shared.db.host").read_text() == "second"


def test_a_study_whose_jobs_cannot_be_written_is_not_stored(db):
    with pytest.raises(Rejected, match="not JSON serializable"):
        create_search(db, "half", {}, {"stage": [NewJob(schema.TRIAL, {}, {"not json": object})]})
    assert list_studies(db) == []


def test_a_file_that_is_no_database_is_refused_and_left_alone():
    Path("notes.txt").write_text("my notes\n" * 50)
    with Database("sqlite:///notes.txt") as db, pytest.raises(StorageError, match="not a database"):
        db.set_up()
    assert Path("notes.txt").read_text() == "my notes\n" * 50
