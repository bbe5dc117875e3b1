"""An artifact is stored once, lasts as long as some search has it, and then gives its room back."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from sqlalchemy import func, select

import search
from storage.control import delete_search
from storage.creation import create_search
from storage.database import Database
from storage.mirror import Mirror
from storage.new_job import NewJob
from storage.queue import Scope, claim
from storage.reuse import count_borrowed
from storage.schema import REPEAT, TRIAL, artifacts
from storage.studies import list_jobs, read_artifact

WEIGHTS = os.urandom(2**21)
RUN = NewJob(REPEAT, {"objective": "x"}, takes_twin=True)


def add(db, name):
    """Store a search with the run, and finish that unless its result is reused."""
    root = create_search(db, name, {}, {None: [RUN]})
    if job := claim(db, "worker", Scope()):
        job.complete(1, {"metrics": {}}, [], artifact=WEIGHTS)
    return root


def stored_bytes(db):
    return db.read(select(func.sum(func.length(artifacts.c.data))))[0][0]


@pytest.mark.parametrize("order", ["abc", "cab"])
def test_reused_runs_share_one_artifact_until_the_last_is_deleted(db, order):
    roots = {name: add(db, name) for name in "abc"}
    assert not count_borrowed(db, roots["b"])
    for name in order:
        assert stored_bytes(db) == len(WEIGHTS)
        for root in roots.values():
            (job,) = list_jobs(db, root)
            assert read_artifact(db, job.id) == WEIGHTS
        delete_search(Mirror(db), roots.pop(name))
    assert stored_bytes(db) is None


def test_a_download_goes_on_when_its_artifact_passes_to_another_search(db):
    first = add(db, "first")
    create_search(db, "second", {}, {None: [RUN, NewJob(TRIAL, {}, needs=[RUN])]})
    queries = []

    def read(query):
        queries.append(query)
        if len(queries) == 3:
            assert delete_search(Mirror(db), first)
        return db.read(query)

    assert claim(db, "worker", Scope()).needed_artifact(0, read) == WEIGHTS
    assert len(queries) > 3


@pytest.mark.parametrize("is_older", [False, True])
def test_delete_shrinks_a_sqlite_file_even_while_it_is_open(sqlite_url, is_older):
    with Database(sqlite_url) as db:
        if is_older:
            with closing(sqlite3.connect(str(db))) as connection:
                connection.execute("CREATE TABLE older (x)")
        db.set_up()
        add(db, "s")
        search.delete("s", storage=sqlite_url)
        assert sum(file.stat().st_size for file in Path().glob("studies.db*")) < len(WEIGHTS) / 4
