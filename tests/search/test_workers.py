"""Workers with real child processes, and what happens when either is disturbed."""

import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest
from sqlalchemy import update

import search
from search import devices, worker
from search.training_process import TrainingProcess
from spaces.errors import InputError
from storage.database import Database
from storage.mirror import Mirror
from storage.queue import Scope, claim
from storage.schema import jobs, studies
from storage.studies import find_study
from tests.postgres import throwaway_postgres
from tests.support import swap, wait_until

ENDLESS = 100_000  # epochs


def queue_study(storage=None, **options):
    search.start("reweighting", name="s", workers=0, storage=storage, **{"trials": 1} | options)


@contextmanager
def working(url, lease_seconds=60):
    with Database(url) as db, Mirror(db) as mirror, ThreadPoolExecutor(1) as pool:
        one = worker.Worker("tested", "cpu", mirror, None, True, threading.Event(), lease_seconds)
        finished = pool.submit(one.run)
        try:
            yield one, finished
        finally:
            one.stop.set()


def is_training(url=None):
    with Database(url) as db, db.transaction() as connection:
        return connection.execute(jobs.select().where(jobs.c.progress > 0)).first()


def processes(*selection):
    listing = subprocess.run(["ps", "-o", "pid=,stat=", *selection], capture_output=True, text=True)
    return [line.split()[0] for line in listing.stdout.splitlines() if "Z" not in line]


@pytest.mark.parametrize(
    ("gpus", "request_", "options", "expected"),
    [
        (2, "auto", {}, ["cuda:0", "cuda:1"]),
        (2, "cuda", {"slots": 2}, ["cuda:0", "cuda:1"] * 2),
        (2, "auto", {"workers": 3}, ["cuda:0", "cuda:1", "cuda:0"]),
        (2, "cuda:1", {}, ["cuda:1"]),
        (2, "cpu", {"workers": 1}, ["cpu"]),
        (0, "auto", {}, ["cpu"] * 3),
    ],
)
def test_workers_are_spread_over_the_devices(monkeypatch, gpus, request_, options, expected):
    monkeypatch.setattr(devices, "_count_gpus", lambda: gpus)
    monkeypatch.setattr(devices, "_count_cores", lambda: 3)
    assert devices.assign_devices(request_, **options) == expected
    with pytest.raises(InputError):
        devices.assign_devices("cuda:2")


def test_each_of_two_gpus_gets_one_process_that_lasts_for_all_its_trials(monkeypatch):
    asked_for = []

    def on_the_cpu_instead(device):
        asked_for.append(device)
        return TrainingProcess("cpu")

    monkeypatch.setattr(devices, "_count_gpus", lambda: 2)
    monkeypatch.setattr(worker, "TrainingProcess", on_the_cpu_instead)
    assert search.start("reweighting", trials=6, epochs=1).complete == 6
    assert sorted(asked_for) == ["cuda:0", "cuda:1"]


def test_a_device_that_cannot_start_stops_the_worker_and_costs_no_trial(monkeypatch):
    monkeypatch.setattr(devices, "_count_gpus", lambda: 100)
    with pytest.raises(search.WorkerError, match="cuda:99 exited with 1 while starting"):
        search.start("reweighting", name="s", trials=2, device="cuda:99")
    assert {t.state for t in [search.baseline("s"), *search.trials("s")]} == {"WAITING"}


def test_a_killed_child_and_a_lost_worker_cost_no_trial(sqlite_url):
    queue_study(sqlite_url, epochs=10)
    with Database(sqlite_url) as db:
        first = claim(db, "anyone", Scope())
        claim(db, "lost", Scope(), lease_seconds=1)
        first.release()
    with working(sqlite_url) as (one, finished):
        wait_until(lambda: one.process).process.kill()
        finished.result()
    baseline, (trial,) = (
        search.baseline("s", storage=sqlite_url),
        search.trials("s", storage=sqlite_url),
    )
    assert (baseline.state, trial.state, trial.worker) == ("COMPLETE", "COMPLETE", "tested")
    assert baseline.attempts + trial.attempts == 5
    assert baseline.error is trial.error is None


def test_a_replaced_worker_drops_its_job_and_takes_the_next(sqlite_url):
    queue_study(sqlite_url, epochs=ENDLESS)
    with working(sqlite_url, lease_seconds=3) as (one, _), Database(sqlite_url) as db:
        child = wait_until(lambda: one.process)
        with db.transaction() as connection:
            taken_over = {"attempt": 2, "worker": "heir", "lease_expires_at": 1e12}
            connection.execute(update(jobs).where(jobs.c.role == "support").values(taken_over))
        wait_until(lambda: search.trials("s", storage=sqlite_url)[0].worker == "tested")
        assert not child.is_alive()
    assert search.baseline("s", storage=sqlite_url).worker == "heir"


def test_a_long_trial_keeps_its_lease(sqlite_url):
    queue_study(sqlite_url, epochs=ENDLESS)
    with working(sqlite_url, lease_seconds=1):
        first = wait_until(lambda: is_training(sqlite_url))
        wait_until(lambda: is_training(sqlite_url).lease_expires_at > first.lease_expires_at + 2)
        assert is_training(sqlite_url).attempt == 1


def test_a_worker_waits_out_a_database_restart(caplog):
    with throwaway_postgres() as server:
        url = server.new_database()
        queue_study(url, epochs=5)
        with working(url) as (one, finished):
            wait_until(lambda: one.process)
            server.stop()
            try:
                wait_until(lambda: "Waiting for the database" in caplog.text)
            finally:
                server.start()
            finished.result()
        baseline = search.baseline("s", storage=url)
        assert (baseline.state, baseline.attempts) == ("COMPLETE", 1)


def test_a_worker_with_other_pixels_leaves_the_study_to_others(cli, folder):
    queue_study(dataset=folder)
    swap(folder / "train/one/00.png", folder / "train/two/00.png")
    output = cli("worker", "--device", "cpu", "--slots", 1, "--exit-when-idle")
    assert output.code == 1
    assert "s cannot run here" in output.err
    assert "fingerprint" in output.err
    assert search.baseline("s").state == search.trials("s")[0].state == "WAITING"
    assert "fingerprint" in search.baseline("s").error


def test_a_search_from_a_newer_release_is_named_as_such_and_starves_no_other(cli):
    for name in ("newer", "s"):
        search.start("reweighting", name=name, workers=0, trials=1, epochs=1)
    with Database() as db, db.transaction() as connection:
        newer = find_study(db, "newer")
        changed = {"definition": newer.definition | {"added": 1}}
        connection.execute(update(studies).where(studies.c.id == newer.id).values(changed))
        connection.execute(update(jobs).where(jobs.c.root_id == newer.id).values(state="FAIL"))
    assert cli("worker", "--device", "cpu", "--slots", 1, "--exit-when-idle").code == 1
    assert [study.finished for study in search.status()] == [False, True]
    assert "newer release. Upgrade" in cli("best", "newer").err


def test_a_worker_on_which_every_job_crashes_stops_before_it_fails_the_queue(monkeypatch):
    def killed_at_once(device):
        process = TrainingProcess(device)
        process.process.kill()
        return process

    monkeypatch.setattr(worker, "TrainingProcess", killed_at_once)
    with pytest.raises(search.WorkerError, match=r"3 jobs in a row crashed on cpu.*SIGKILL"):
        search.start("reweighting", trials=8, workers=1, device="cpu")
    assert search.status()[0].waiting == 7


def test_a_worker_goes_on_when_nobody_reads_its_output(launch):
    queue_study(epochs=1)
    options = ("--device", "cpu", "--slots", 1, "--exit-when-idle")
    process = launch("worker", *options, stderr=subprocess.PIPE)
    process.stderr.close()
    process.wait()
    assert search.status()[0].finished


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM], ids=["Ctrl-C", "SIGTERM"])
def test_a_stopped_start_hands_its_trial_back_and_the_same_command_resumes(launch, stop):
    command = ["start", "--taxonomy", "reweighting", "--name", "s", "--device", "cpu"]
    command += ["--trials", 3, "--epochs", 8, "--workers", 1]
    default_interrupt = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    process = launch(*command, **default_interrupt)
    wait_until(lambda: any(study.complete and study.running for study in search.status()))
    process.send_signal(stop)
    assert process.wait() == 128 + stop
    assert "Traceback" not in process.log.read_text()
    before = search.trials("s")
    assert {trial.state for trial in before} == {"COMPLETE", "WAITING"}

    assert launch(*command).wait() == 0
    assert search.status()[0].complete == 3
    assert search.trials("s")[0] == before[0]


@pytest.mark.skipif(not Path("/proc").exists(), reason="needs Linux's ps")
def test_no_child_outlives_a_killed_worker(launch):
    queue_study(epochs=ENDLESS)
    process = launch("worker", "--device", "cpu", "--slots", 1)
    wait_until(is_training)
    (child,) = processes("--ppid", str(process.pid))
    process.kill()
    process.wait()
    wait_until(lambda: not processes("--pid", child), seconds=30)
