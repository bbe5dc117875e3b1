"""Workers on the CPU train only as many at a time as the free memory holds."""

from itertools import combinations

import pytest

import search
from search.execution import devices, room
from search.execution.pool import WorkerPool
from search.execution.room import Room
from search.execution.worker import Worker, WorkerConfig
from storage.activity import list_attempts, list_workers
from storage.control import cancel
from storage.creation import create_search
from storage.database import Database
from storage.new_job import NewJob
from storage.queue import Scope
from storage.schema import DONE, TRIAL
from storage.studies import find_study
from tests.support import wait_until
from tests.support.studies import queue_study

GB = 10**9


def trained_side_by_side(name):
    with Database() as db:
        attempts = list_attempts(db, find_study(db, name))
    assert {attempt.ending for attempt in attempts} == {DONE}
    pairs = combinations(attempts, 2)
    return any(a.started_at < b.seen_at and b.started_at < a.seen_at for a, b in pairs)


def before_each_training(monkeypatch, action):
    train = Worker._train

    def after_the_action(worker, attempt):
        action()
        return train(worker, attempt)

    monkeypatch.setattr(Worker, "_train", after_the_action)


@pytest.fixture
def db(db, monkeypatch):
    monkeypatch.setattr(room, "_memory_bytes", lambda spec: spec["gb"] * GB)
    return db


def add(db, name, gigabytes, trials=4):
    jobs = [NewJob(TRIAL, {"gb": gigabytes, "n": n}) for n in range(trials)]
    return create_search(db, name, {}, {None: jobs})


def taken(shared, workers="abcd", **scope):
    """Let each worker ask for a job, and return the sizes of those that they get."""
    claims = [shared.claim(name, Scope(**scope), 60) for name in workers]
    return [job.spec["gb"] if job else None for job in claims]


def test_a_job_is_taken_only_if_it_fits_beside_the_running_ones(db, capfd):
    shared = Room(db, 4, 7 * GB)
    add(db, "large", 3, trials=4)
    add(db, "small", 1, trials=2)
    assert taken(shared) == [3, 3, 1, None]
    assert taken(shared, "cd") == [1, None]
    assert taken(shared, "acd") == [3, None, None]
    shared.leave("b")
    assert taken(shared, "d") == [3]
    assert capfd.readouterr().err.count("such trials train 2 at a time") == 1


def test_memory_is_short_only_while_a_large_job_is_unfinished(db, capfd):
    shared, small = Room(db, 4, 7 * GB), add(db, "small", 1)
    large = add(db, "large", 3)
    assert taken(shared, only=small.id) == [1] * 4
    assert (shared.is_short, capfd.readouterr().err) == (False, "")
    assert (taken(shared, "a"), shared.is_short) == ([3], True)
    cancel(db, large)
    assert (taken(shared, "a"), shared.is_short) == ([None], False)


def test_a_job_that_may_not_fit_is_tried_alone(db, capfd):
    shared = Room(db, 4, 7 * GB)
    add(db, "first", 1, trials=1)
    add(db, "huge", 9)
    assert taken(shared) == [1, None, None, None]
    add(db, "last", 1)
    assert taken(shared) == [9, None, None, None]
    assert "Warning: A trial may take 9.0 GB" in capfd.readouterr().err


def test_later_jobs_do_not_keep_a_large_one_waiting(db):
    shared = Room(db, 4, 7 * GB)
    add(db, "first", 2, trials=1)
    add(db, "large", 6, trials=1)
    add(db, "queued with it", 2, trials=1)
    assert taken(shared, "abc") == [2, 2, None]
    add(db, "later", 2)
    assert taken(shared, "cab") == [None, None, 6]


def test_a_job_that_cannot_be_sized_is_left_to_its_training_process():
    with Database() as db:
        db.set_up()
        add(db, "from a newer release", 9)
        assert taken(Room(db, 4, GB)) == [9] * 4


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "free", "is_limited"),
    [
        ("start --taxonomy reweighting --trials 2 --epochs 1 --name s", 1.5, True),
        ("start --taxonomy reweighting --trials 2 --epochs 1 --name s", 2.5, False),
        ("start --taxonomy reweighting --trials 2 --epochs 1 --name s --workers 2", 1.5, False),
        ("worker --exit-when-idle", 1.5, True),
    ],
)
def test_memory_limits_workers_unless_their_number_was_given(
    cli, monkeypatch, command, free, is_limited
):
    monkeypatch.setattr(devices, "_count_cores", lambda: 2)
    monkeypatch.setattr(devices, "free_bytes", lambda: round(free * GB))
    queue_study(trials=2, epochs=1)
    if not is_limited:  # however late the second worker comes, the first is still at its job
        begun = []

        def wait_for_the_other():
            begun.append(1)
            wait_until(lambda: len(begun) > 1)

        before_each_training(monkeypatch, wait_for_the_other)
    output = cli(*command.split(), "--device", "cpu")
    assert (output.code, "such trials train 1 at a time" in output.err) == (0, is_limited)
    assert trained_side_by_side("s") != is_limited


@pytest.mark.slow
def test_it_limits_workers_that_started_before_the_study():
    config = WorkerConfig(exit_when_idle=False, free_bytes=round(1.5 * GB))
    with Database() as db, WorkerPool(db, ["cpu"] * 3, config) as pool:
        while len(list_workers(db)) < 3:
            pool.wait(0.05)
        queue_study(trials=3, epochs=1)
        while not search.status("s")[0].finished:
            pool.wait(0.2)
    assert not trained_side_by_side("s")


@pytest.fixture
def eight_cores(monkeypatch):
    monkeypatch.setattr(devices, "_count_cores", lambda: 8)
    return lambda free: monkeypatch.setattr(devices, "free_bytes", lambda: round(free * GB))


@pytest.mark.slow
def test_a_worker_without_room_queues_no_trial_that_would_start_too_late(
    eight_cores, clock, monkeypatch
):
    asked, claim = [], Room.claim

    def noted(room, worker, *arguments):
        asked.append(worker)
        return claim(room, worker, *arguments)

    def use_up_the_time():
        """First an idle worker goes through a whole round while there is time left."""
        asked.clear()
        wait_until(lambda: len(asked) > len(set(asked)))
        clock.now += 2 * 3600

    monkeypatch.setattr(Room, "claim", noted)
    before_each_training(monkeypatch, use_up_the_time)
    eight_cores(1.5)
    search.start(method="joint", name="s", time="1h", epochs=1, device="cpu")
    assert len(search.trials("s")) == 1


def test_a_dry_run_counts_the_trials_of_the_workers_that_memory_holds(
    eight_cores, seconds_per_image
):
    seconds_per_image(0.001)
    eight_cores(2.5)
    options = {"method": "imbsam", "trials": 500, "epochs": 1, "time": "10s", "device": "cpu"}
    cost, of_two = (search.start(**options, workers=n, dry_run=True) for n in (None, 2))
    assert (cost.trainings, cost.devices) == (of_two.trainings, ("cpu", "cpu"))
    assert cost.trainings < search.start(**options, workers=8, dry_run=True).trainings
