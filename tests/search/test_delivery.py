"""A worker on a slow link, and with values that its database cannot hold."""

import math
import os
import threading
from contextlib import suppress
from dataclasses import replace
from unittest.mock import Mock

import pytest
from sqlalchemy import update

import search
from search.execution import outages, searches, worker
from search.execution.attempt import RunningAttempt
from search.execution.messages import ArtifactWanted, Assignment, Crashed, Failed
from storage import blobs
from storage import postgres as backend
from storage.creation import create_search
from storage.database import Database
from storage.errors import NoSpace, Unreachable
from storage.mirror import Mirror
from storage.new_job import NewJob
from storage.queue import Scope, claim
from storage.schema import SUPPORT, TRIAL, jobs
from storage.studies import list_jobs, read_artifact
from tests.support.postgres import SlowLink
from tests.support.studies import queue_study
from trainers.runtime.results import Progress, Result

RESULT = Result(
    method="joint", params={}, split="validation", metrics={}, train_seconds=0, hardware={}
)
SPEC, BLOB = {"kind": "joint", "method": "joint"}, os.urandom(2**20)


class Child:
    """Stands in for a training process. It says these things in turn, and keeps what it is sent."""

    def __init__(self, *messages):
        self.messages, self.received = iter(messages), []
        self.send, self.is_alive, self.close = self.received.append, lambda: True, Mock()

    def receive(self, timeout):
        message = next(self.messages)
        return self.listener(message) if isinstance(message, Progress) else message


def work_on_one(db, child, lease_seconds=1):
    config = worker.WorkerConfig(lease_seconds=lease_seconds)
    one = worker.Worker("tested", "cpu", Mirror(db), config, threading.Event())
    one.process = child
    one._work_on(RunningAttempt(one._claim()))
    return one


def add_trial(db, *needs, searched=None):
    db.set_up()
    trial = NewJob(TRIAL, SPEC, searched or {}, needs)
    return create_search(db, "s", {"objective": "gacc_last"}, {None: [trial]})


@pytest.fixture
def link(postgres, postgres_url):
    with SlowLink(postgres, postgres_url) as relay:
        yield relay


@pytest.mark.parametrize("kind", ["checkpoint", "artifact"])
def test_a_download_that_outlasts_the_lease_keeps_it(db, url, clock, monkeypatch, kind):
    with monkeypatch.context() as fast_link:  # so that it is stored in one part
        fast_link.setattr(blobs, "FIRST_BYTES", blobs.PART_BYTES)
        add_trial(db, NewJob(SUPPORT, {}, artifact=lambda: BLOB))
        first = claim(db, "first", Scope())
        first.save(BLOB if kind == "checkpoint" else b"state", 1, 2, [])
        first.release()
    child, taken = Child(*([ArtifactWanted(0)] if kind == "artifact" else []), RESULT), []
    started, bytes_a_second = clock.now, len(BLOB) / 180

    def read_slowly(query):
        rows = db.read(query)
        size = sum(len(value) for row in rows for value in row if isinstance(value, bytes))
        if size:
            clock.now += size / bytes_a_second
            taken.append(claim(db, "rival", Scope()))
        return rows

    with Database(url) as slow:
        monkeypatch.setattr(slow, "read", read_slowly)
        work_on_one(slow, child, lease_seconds=60)
    last = child.received[-1]
    received = last.checkpoint if isinstance(last, Assignment) else last
    assert (set(taken), received == BLOB, clock.now - started > 2 * 60) == ({None}, True, True)


def test_an_upload_that_outlasts_the_limit_on_idle_transactions_arrives(link, monkeypatch):
    """That limit runs on the server's clock. Where the machine stalls, it is raised."""
    piece_share = blobs.PIECE_SECONDS / backend.IDLE_SECONDS
    with Database(link.url) as db:
        study, job = add_trial(db), claim(db, "tested", Scope())
    for limit in (0.5, 2, 8, 32):
        monkeypatch.setattr(backend, "IDLE_SECONDS", limit)
        monkeypatch.setattr(blobs, "PIECE_SECONDS", limit * piece_share)
        link.speed = len(BLOB) / limit  # twice the limit, as it travels in hex
        with Database(link.url) as hurried, suppress(Unreachable):
            assert replace(job, db=hurried).complete(1, {}, [], artifact=BLOB)
            break
    link.speed = None
    with db:
        assert read_artifact(db, list_jobs(db, study)[0].id) == BLOB


def test_a_result_that_never_gets_through_is_left_to_other_workers(link):
    with Database(link.url) as db:
        study, link.largest = add_trial(db), 2**14
        one = work_on_one(db, Child(replace(RESULT, artifact=BLOB)))
        (job,) = list_jobs(db, study)
    assert (job.state, "a result does not get through" in job.error) == ("WAITING", True)
    assert study.id in one.searches.declined


@pytest.mark.parametrize("error", [Unreachable("an outage"), NoSpace("a full disk")])
def test_a_result_waits_out_an_outage_or_a_full_disk_of_any_length(error):
    write = Mock(side_effect=[*[error] * 2 * outages.MAX_DELIVERIES, "stored"])
    probe = Mock(side_effect=None if isinstance(error, NoSpace) else error)
    assert outages.Outages(threading.Event(), 0).delivering(write, probe, 0) == "stored"


@pytest.mark.parametrize(
    ("messages", "state", "error"),
    [
        ([Progress(1, 3 * 10**9, 0, 1)], "FAIL", "integer out of range"),
        ([replace(RESULT, metrics={"base_acc": math.nan})], "FAIL", "type json"),
        ([replace(RESULT, params={"no JSON": {1}})], "FAIL", "not JSON serializable"),
        ([Progress(1, 2, 0, math.inf), Failed("diverged")], "FAIL", "diverged"),
        ([Failed("a\0b")], "FAIL", r"a\x00b"),
        ([Crashed("no file 猫\udcff")], "WAITING", r"no file \u732b\udcff"),
    ],
)
def test_what_postgres_cannot_hold_ends_the_attempt_and_not_the_worker(
    postgres, messages, state, error
):
    with Database(postgres.new_database("LATIN1")) as db:
        study, child = add_trial(db), Child(*messages)
        work_on_one(db, child)
        (job,) = list_jobs(db, study)
    assert job.state == state
    assert error in job.error
    assert child.close.called or not isinstance(messages[-1], Progress)  # it was still training


def test_a_number_too_large_for_sqlite_fails_its_job(sqlite_url):
    with Database(sqlite_url) as db:
        study = add_trial(db)
        work_on_one(db, Child(Progress(1, 2**64, 0, 1)))
        assert "too large" in list_jobs(db, study)[0].error


def test_a_trial_that_optuna_cannot_hold_is_left_out_and_keeps_its_result(postgres_url, caplog):
    choice = '{"name": "CategoricalDistribution", "attributes": {"choices": [1]}}'
    with Database(postgres_url) as db:
        study = add_trial(db, searched={"long" * 200: {"value": 1, "distribution": choice}})
        Mirror(db).publish_pending()
        work_on_one(db, Child(RESULT))
        assert list_jobs(db, study)[0].state == "COMPLETE"
        assert db.read(jobs.select().where(~jobs.c.published)) == []
    assert "left out of the dashboard" in caplog.text


def test_a_search_whose_next_step_cannot_be_stored_is_left_aside(sqlite_url, monkeypatch):
    def overflow(mirror, root, lease_seconds):
        mirror.db.read(update(jobs).values(number=2**64))

    monkeypatch.setattr(searches, "advance", overflow)
    with Database(sqlite_url) as db:
        study, served = add_trial(db), searches.ServedSearches(Mirror(db), None, 60)
        assert not served.advance_all()
    assert "cannot hold a value" in served.declined[study.id]


@pytest.mark.parametrize("command", [("start", "--taxonomy", "all"), ("benchmark",)])
def test_more_epochs_than_a_database_can_count_are_refused(cli, command):
    output = cli(*command, "--epochs", 3 * 10**9, "--workers", 0)
    assert (output.code, "less than or equal to 2147483647" in output.err) == (2, True)


@pytest.mark.parametrize("query", ["", "?client_encoding=utf8"])
def test_a_name_that_the_encoding_cannot_hold_gets_a_message(postgres, query):
    url = postgres.new_database("LATIN1") + query
    with pytest.raises(search.StorageError, match=r"cannot hold.*another --name.*UTF8"):
        queue_study(url, name="猫")
    queue_study(url, name="café")
    assert [study.name for study in search.status(storage=url)] == ["café"]
