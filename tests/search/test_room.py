"""Workers on the CPU train only as many at a time as the free memory holds."""

from itertools import combinations

import pytest

import search
from search.execution import devices, room
from search.execution.pool import WorkerPool
from search.execution.room import Room
from search.execution.worker import WorkerConfig
from storage.activity import list_attempts, list_workers
from storage.creation import create_search
from storage.database import Database
from storage.new_job import NewJob
from storage.queue import Scope, claim
from storage.schema import DONE, TRIAL
from storage.studies import find_study
from tests.support.studies import queue_study

GB = 10**9


def trained_side_by_side(name):
    with Database() as db:
        attempts = list_attempts(db, find_study(db, name))
    assert {attempt.ending for attempt in attempts} == {DONE}
    pairs = combinations(attempts, 2)
    return any(a.started_at < b.seen_at and b.started_at < a.seen_at for a, b in pairs)


@pytest.fixture
def db(url, monkeypatch):
    monkeypatch.setattr(room, "_memory_bytes", lambda spec: spec["gb"] * GB)
    with Database(url) as database:
        database.set_up()
        yield database


def add(db, name, gigabytes, trials=4):
    jobs = [NewJob(TRIAL, {"gb": gigabytes, "n": n}) for n in range(trials)]
    return create_search(db, name, {}, {None: jobs})


def admitted(own, workers="abcd", **scope):
    return "".join(name for name in workers if own.enter(name, Scope(**scope)))


def test_places_follow_the_largest_unfinished_job(db, capfd):
    own, small = Room(db, 4, 7 * GB), add(db, "small", 1)
    assert (admitted(own), capfd.readouterr().err) == ("abcd", "")
    large = add(db, "large", 3, trials=1)
    assert admitted(own) == "cd"  # the first to finish make room
    assert admitted(own) == "cd"
    assert capfd.readouterr().err.count("the workers train 2 at a time") == 1
    own.leave("c")
    assert admitted(own) == "ad"

    running = claim(db, "a", Scope(large.id))
    assert admitted(own) == "ad"
    assert admitted(Room(db, 4, 7 * GB), only=small.id) == "abcd"
    running.complete(1, {}, [])
    assert admitted(own) == "abcd"


def test_a_job_that_was_queued_after_the_count_is_not_taken(db):
    own = Room(db, 4, 7 * GB)
    scope = own.enter("a", Scope())
    add(db, "large", 5)
    assert claim(db, "a", scope) is None
    assert claim(db, "a", own.enter("a", Scope()))


def test_one_worker_tries_a_job_that_may_not_fit(db, capfd):
    add(db, "huge", 9)
    assert admitted(Room(db, 4, 7 * GB)) == "a"
    assert "Warning: A trial may take 9.0 GB" in capfd.readouterr().err


def test_a_job_that_cannot_be_sized_is_left_to_its_training_process():
    with Database() as db:
        db.set_up()
        add(db, "from a newer release", 9)
        assert admitted(Room(db, 4, GB)) == "abcd"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "free", "is_limited"),
    [
        ("start --taxonomy reweighting --trials 2 --epochs 2 --name s", 1.5, True),
        ("start --taxonomy reweighting --trials 2 --epochs 2 --name s", 2.5, False),
        ("start --taxonomy reweighting --trials 2 --epochs 2 --name s --workers 2", 1.5, False),
        ("worker --exit-when-idle", 1.5, True),
    ],
)
def test_memory_limits_workers_unless_their_number_was_given(
    cli, monkeypatch, command, free, is_limited
):
    monkeypatch.setattr(devices, "_count_cores", lambda: 2)
    monkeypatch.setattr(devices, "free_bytes", lambda: round(free * GB))
    queue_study(trials=2, epochs=2)
    output = cli(*command.split(), "--device", "cpu")
    assert (output.code, "the workers train 1 at a time" in output.err) == (0, is_limited)
    assert trained_side_by_side("s") != is_limited


@pytest.mark.slow
def test_it_limits_workers_that_started_before_the_study():
    config = WorkerConfig(exit_when_idle=False, free_bytes=round(1.5 * GB))
    with Database() as db, WorkerPool(db, ["cpu"] * 3, config) as pool:
        while len(list_workers(db)) < 3:
            pool.wait(0.05)
        queue_study(trials=3, epochs=2)
        while not search.status("s")[0].finished:
            pool.wait(0.2)
    assert not trained_side_by_side("s")
