"""Workers with real child processes, and what happens when either is disturbed."""

import os
import re
import shutil
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import pytest
from sqlalchemy import update

import search
from search.execution import devices, health, training_process, worker
from search.execution.messages import Assignment, Crashed
from search.execution.training_process import TrainingProcess
from spaces.errors import InputError
from storage.database import Database
from storage.errors import Unreachable
from storage.mirror import Mirror
from storage.queue import Scope, claim
from storage.schema import jobs, studies
from storage.studies import find_study
from tests.support import PATIENCE, wait_until
from tests.support.folders import swap
from tests.support.postgres import throwaway_postgres
from tests.support.studies import ENDLESS, is_training, queue_study

pytestmark = pytest.mark.slow

CHATTY = """
import logging

from search.plugins import CrossEntropy, Technique


class ChattySettings(Technique):
    name = "chatty"
    taxonomy = "reweighting"


class Chatty(CrossEntropy):
    Settings = ChattySettings

    def __init__(self, settings, session):
        super().__init__(session)
        logging.getLogger("search.data").info("%d of 2 chores", 1, extra={"share": 0.5})
"""
FORKING = f"""{CHATTY}
        import os, time

        if not (pid := os.fork()):
            time.sleep(3600)
        open("forked", "w").write(str(pid))
"""


@contextmanager
def working(url, lease_seconds=60):
    with Database(url) as db, ThreadPoolExecutor(1) as pool:
        config = worker.WorkerConfig(lease_seconds=lease_seconds)
        one = worker.Worker("tested", "cpu", Mirror(db), config, threading.Event())
        finished = pool.submit(one.run)
        try:
            yield one, finished
        finally:
            one.stop.set()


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
    asked_for, both_have_a_job = [], threading.Barrier(2, timeout=PATIENCE)

    def on_the_cpu_instead(device, hang_seconds):
        asked_for.append(device)
        both_have_a_job.wait()
        return TrainingProcess("cpu", hang_seconds)

    monkeypatch.setattr(devices, "_count_gpus", lambda: 2)
    monkeypatch.setattr(worker, "TrainingProcess", on_the_cpu_instead)
    assert search.start("reweighting", trials=6, epochs=1).complete == 6
    assert sorted(asked_for) == ["cuda:0", "cuda:1"]


def test_a_device_that_cannot_start_stops_the_worker_and_costs_no_trial(monkeypatch):
    monkeypatch.setattr(devices, "_count_gpus", lambda: 100)
    with pytest.raises(search.WorkerError, match="cuda:99 exited with 1 while starting"):
        search.start("reweighting", name="s", trials=2, device="cuda:99")
    assert {t.state for t in [search.baseline("s"), *search.trials("s")]} == {"WAITING"}


def test_a_hung_child_is_replaced_and_its_trial_goes_on_from_where_it_hung(sqlite_url):
    def history():
        return search.baseline("s", storage=sqlite_url).history

    queue_study(sqlite_url, epochs=ENDLESS)
    with working(sqlite_url) as (one, _):
        wait_until(lambda: is_training(sqlite_url))
        hung = one.process
        hung.process.send_signal(signal.SIGSTOP)
        hung.hang_seconds = 1
        wait_until(lambda: history()[0].ending)
        assert not hung.is_alive()
        wait_until(lambda: one.process not in (None, hung))
    with Database(sqlite_url) as db:
        heir = claim(db, "next", Scope())
        assert (heir.crashes, heir.saved_epoch > 0, bool(heir.checkpoint())) == (1, True, True)
    first = history()[0]
    assert (first.ending, first.reason) == ("crashed", "The training process hung for 1 s.")


@pytest.mark.parametrize(("lease", "limit"), [(60, 300), (1, 20)])
def test_a_child_may_be_silent_for_five_leases_and_at_least_twenty_seconds(
    monkeypatch, lease, limit
):
    monkeypatch.setattr(worker, "TrainingProcess", lambda device, hang_seconds: hang_seconds)
    config = worker.WorkerConfig(lease_seconds=lease)
    one = worker.Worker("tested", "cpu", Mock(), config, threading.Event())
    assert one._live_process() == limit


@pytest.mark.skipif(not Path("/proc").exists(), reason="needs Linux's /proc")
def test_a_child_in_an_endless_loop_has_hung_and_one_that_waits_for_a_core_has_not(monkeypatch):
    def spin(device, pipe):
        return subprocess.Popen(["sh", "-c", "while :; do :; done"], pass_fds=[pipe.fileno()])

    monkeypatch.setattr(training_process, "spawn", spin)
    with closing(TrainingProcess("cpu", hang_seconds=0.05)) as process:
        process.is_ready = True
        with monkeypatch.context() as starved:
            starved.setattr(training_process, "cpu_seconds_if_runnable", lambda pid: 0.0)
            assert [process.receive(0.02) for _ in range(10)] == [None] * 10
        assert isinstance(wait_until(lambda: process.receive(0.02)), Crashed)
        assert process.cpu_seconds > 0


def test_a_replaced_worker_drops_its_job_and_takes_the_next(sqlite_url):
    queue_study(sqlite_url, epochs=ENDLESS)
    with working(sqlite_url, lease_seconds=1) as (one, _), Database(sqlite_url) as db:
        child = wait_until(lambda: one.process)
        with db.transaction() as connection:
            taken_over = {"attempt": 2, "worker": "heir", "lease_expires_at": 1e12}
            connection.execute(update(jobs).where(jobs.c.role == "support").values(taken_over))
        wait_until(lambda: search.trials("s", storage=sqlite_url)[0].worker == "tested")
        assert not child.is_alive()
    assert search.baseline("s", storage=sqlite_url).worker == "heir"


def test_a_long_trial_keeps_its_lease(sqlite_url, clock):
    queue_study(sqlite_url, epochs=ENDLESS)
    with working(sqlite_url), Database(sqlite_url) as db:
        wait_until(lambda: search.baseline("s", storage=sqlite_url).state == "RUNNING")
        only_that_job = Scope(among=[db.read(jobs.select().filter_by(state="RUNNING"))[0].id])
        for _ in range(5):  # of half a lease each
            clock.now += 30
            assert claim(db, "rival", only_that_job) is None
            wait_until(lambda: db.read(jobs.select().filter_by(lease_expires_at=clock.now + 60)))
    assert search.baseline("s", storage=sqlite_url).attempts == 1


def test_a_worker_trains_through_an_outage_and_delivers_afterwards(caplog, monkeypatch):
    send = TrainingProcess.send

    def cut_off_first(process, assignment):
        monkeypatch.setattr(TrainingProcess, "send", send)
        server.stop()
        send(process, assignment)

    with throwaway_postgres() as server:
        url = server.new_database()
        queue_study(url, epochs=2)
        monkeypatch.setattr(TrainingProcess, "send", cut_off_first)
        with working(url) as (_, finished):
            try:
                wait_until(lambda: "Waiting for the database" in caplog.text)  # with its result
            finally:
                server.start()
            finished.result()
        baseline = search.baseline("s", storage=url)
        assert (baseline.state, baseline.attempts) == ("COMPLETE", 1)


def test_a_worker_with_other_pixels_leaves_the_study_to_one_that_is_shown_the_right_ones(
    cli, folder, tmp_path
):
    queue_study(dataset=folder, epochs=1)
    shutil.copytree(folder, tmp_path / "scratch" / folder.name)
    swap(folder / "train/one/00.png", folder / "train/two/00.png")
    command = ("worker", "--device", "cpu", "--slots", 1, "--exit-when-idle")
    output = cli(*command)
    assert output.code == 1
    assert re.search(r"s cannot run here.*fingerprint.*--data-root", output.err)
    assert search.baseline("s").state == search.trials("s")[0].state == "WAITING"
    assert "fingerprint" in search.baseline("s").error

    assert cli(*command, "--data-root", "scratch").code == 0
    assert [attempt.ending for attempt in search.baseline("s").history] == ["declined", "complete"]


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


@pytest.fixture
def _faulty_device(monkeypatch):
    def killed_at_once(*arguments):
        process = TrainingProcess(*arguments)
        process.process.kill()
        return process

    monkeypatch.setattr(worker, "TrainingProcess", killed_at_once)


@pytest.mark.usefixtures("_faulty_device")
def test_a_worker_on_which_every_job_crashes_stops_before_it_fails_the_queue():
    with pytest.raises(search.WorkerError, match=r"3 jobs in a row crashed on cpu.*SIGKILL"):
        search.start("reweighting", trials=8, workers=1, device="cpu")
    assert search.status()[0].waiting == 8


@pytest.mark.usefixtures("_faulty_device")
def test_a_faulty_device_with_only_one_job_stops_before_it_fails_that_job():
    with pytest.raises(search.WorkerError, match="A job crashed twice on cpu"):
        search.benchmark(["teen"], seeds=[1], epochs=1, workers=1, device="cpu")
    assert search.status()[0].failed == 0


def test_a_process_that_a_job_forks_ends_with_its_worker(launch):
    Path("forking.py").write_text(FORKING)
    flags = ("--method", "chatty", "--plugin", "forking.py", "--epochs", 1, "--trials", 1)
    assert launch("start", *flags, "--workers", 1, "--device", "cpu").wait(PATIENCE) == 0
    wait_until(lambda: not processes("--pid", Path("forked").read_text()))


@pytest.fixture
def crashing(monkeypatch):
    """Makes the jobs of these methods raise in their training process."""
    methods, send = set(), TrainingProcess.send

    def spoiling(self, message):
        if isinstance(message, Assignment) and message.spec["method"] in methods:
            message = replace(message, spec=message.spec | {"sessions": -9})
        send(self, message)

    monkeypatch.setattr(TrainingProcess, "send", spoiling)
    return methods


def test_a_method_that_always_crashes_fails_and_the_rest_of_its_benchmark_runs(cli, crashing):
    crashing.add("ldam")
    flags = ("--methods", "ldam,prototype", "--seeds", "1,2", "--epochs", 1, "--workers", 1)
    rows = cli("benchmark", *flags, "--json").json
    assert [(row["seeds"], row["failed"]) for row in rows] == [([], 2), ([1, 2], 0)]


def test_a_search_whose_trials_crash_here_is_left_to_others_and_starves_no_other(cli, crashing):
    crashing.add("imbsam")
    search.start("optimizer", name="too big", trials=5, epochs=1, workers=0)
    queue_study(epochs=1)
    output = cli("worker", "--device", "cpu", "--slots", 1, "--exit-when-idle")
    assert (output.code, "too big cannot run here. 3 of its jobs" in output.err) == (1, True)
    assert [(study.waiting, study.complete) for study in search.status()] == [(5, 0), (0, 1)]


def test_a_worker_that_was_cut_off_gives_the_others_time_to_renew(sqlite_url):
    queue_study(sqlite_url)
    with Database(sqlite_url) as db:
        held = claim(db, "cut off too", Scope())
        with db.transaction() as connection:
            connection.execute(update(jobs).filter_by(id=held.job_id).values(lease_expires_at=0))
        one = worker.Worker("tested", "cpu", Mirror(db), worker.WorkerConfig(), threading.Event())
        one.outages.retrying(Mock(side_effect=[Unreachable("a cut cable"), None]))
        assert one._claim().job_id != held.job_id
        assert claim(db, "never cut off", Scope()).job_id == held.job_id


def test_a_worker_for_one_study_ends_when_that_is_deleted(cli):
    queue_study()
    with Database() as db:
        config = worker.WorkerConfig(only=find_study(db, "s").id, exit_when_idle=False)
        cli("delete", "s")
        with pytest.raises(search.WorkerError, match="deleted"):
            worker.Worker("tested", "cpu", Mirror(db), config, threading.Event()).run()


def test_a_child_reads_a_test_folder_again_once_it_is_mended(cli, folder):
    cli("benchmark", "--methods", "joint", "--dataset", folder, "--epochs", 1, "--workers", 0)
    image = folder / "test/one/00.png"
    pixels, _ = image.read_bytes(), image.write_bytes(b"")
    with Database() as db, closing(TrainingProcess("cpu", 60)) as process:
        job = claim(db, "tested", Scope())

        def outcome():
            process.send(Assignment(job.root_id, job.spec, None, None))
            return type(wait_until(lambda: process.receive(0.1))).__name__

        assert outcome() == "Declined"
        image.write_bytes(pixels)
        assert outcome() == "Result"


def test_what_a_child_logs_reaches_its_workers_log_with_the_share_that_is_done(caplog):
    Path("chatty.py").write_text(CHATTY)
    search.start(method="chatty", name="s", plugins=["chatty.py"], trials=1, epochs=1, workers=0)
    search.worker(plugins=["chatty.py"], slots=1, exit_when_idle=True)
    assert {r.share for r in caplog.records if r.getMessage() == "1 of 2 chores"} == {0.5}


@pytest.mark.parametrize("is_faulty", [False, True])
def test_diverging_jobs_stop_a_worker_only_if_a_sound_job_diverges_too(monkeypatch, is_faulty):
    if is_faulty:
        sound = health.smoke_job()
        diverging = sound.model_copy(update={"params": sound.params | {"lr": 1e30}})
        monkeypatch.setattr(health, "smoke_job", lambda: diverging)
    with pytest.raises(search.WorkerError, match="at fault") if is_faulty else nullcontext():
        search.start("reweighting", trials=4, epochs=1, workers=1, settings={"lr": 1e30})
    assert search.status()[0].failed == (2 if is_faulty else 4)


def test_a_worker_goes_on_when_nobody_reads_its_output(launch):
    queue_study(epochs=1)
    options = ("--device", "cpu", "--slots", 1, "--exit-when-idle")
    process = launch("worker", *options, stderr=subprocess.PIPE)
    process.stderr.close()
    process.wait()
    assert search.status()[0].finished


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM], ids=["Ctrl-C", "SIGTERM"])
def test_a_stopped_worker_hands_its_trial_back_with_a_checkpoint_and_no_crash(launch, stop):
    queue_study(epochs=ENDLESS)
    by_default = {"preexec_fn": lambda: signal.signal(stop, signal.SIG_DFL)}
    process = launch("worker", "--device", "cpu", "--slots", 1, **by_default)
    wait_until(is_training)
    (child,) = processes("--ppid", str(process.pid))
    for pid in (int(child), process.pid):  # as Slurm and systemd do
        os.kill(pid, stop)
    assert process.wait() == 128 + stop
    assert "Traceback" not in process.log.read_text()
    assert search.status()[0].workers == ()
    assert [attempt.ending for attempt in search.baseline("s").history] == ["handed back"]
    with Database() as db:
        heir = claim(db, "heir", Scope())
        assert (heir.crashes, bool(heir.saved_epoch and heir.checkpoint())) == (0, True)


def test_cancelling_stops_a_start_and_the_same_command_resumes_from_the_checkpoint(cli, launch):
    command = ["start", "--taxonomy", "reweighting", "--name", "s", "--device", "cpu"]
    command += ["--trials", 1, "--epochs", ENDLESS, "--workers", 1]
    process = launch(*command)
    (busy,) = wait_until(lambda: [w for s in search.status() for w in s.workers if w.epoch])
    assert (busy.device, busy.study, busy.epochs, busy.lost) == ("cpu", "s", ENDLESS, False)
    assert re.search(rf"ETA .*\n(.*\n)+{busy.host}.* of {ENDLESS} +\d+ s ago", cli("status").out)
    assert cli("delete", "s").code == 2

    assert cli("cancel", "s").code == 0
    assert process.wait() == 1
    assert "was cancelled" in process.log.read_text()
    process = launch(*command)
    wait_until(lambda: search.baseline("s").attempts == 2)
    assert search.baseline("s").history[1].from_epoch >= 1


@pytest.mark.skipif(not Path("/proc").exists(), reason="needs Linux's ps")
def test_no_child_outlives_a_killed_worker(launch):
    queue_study(epochs=ENDLESS)
    process = launch("worker", "--device", "cpu", "--slots", 1)
    (child,) = wait_until(lambda: processes("--ppid", str(process.pid)))
    process.kill()
    process.wait()
    wait_until(lambda: not processes("--pid", child))


def test_eight_starts_racing_on_an_empty_database_make_one_study(launch, postgres_url, folder):
    command = ["start", "--taxonomy", "reweighting", "--dataset", folder, "--workers", 0]
    starts = [launch(*command, "--storage", postgres_url) for _ in range(8)]
    assert [start.wait() for start in starts] == [0] * 8
    (study,) = search.status(storage=postgres_url)
    with Database(postgres_url) as db, Mirror(db).optuna_storage() as storage:
        (shown,) = storage.get_all_studies()
        assert study.waiting == storage.get_n_trials(shown._study_id) == 30
