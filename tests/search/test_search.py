"""Whole searches, with real training."""

import csv
import io
import os
import pty
import re
import shlex
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count
from pathlib import Path

import optuna
import pytest

import search
from storage.database import Database
from storage.queue import Scope, claim
from tests.support import wait_until
from tests.support.folders import swap
from tests.support.postgres import PASSWORD
from tests.support.studies import jobs_of, train_once_progress_is_shown

pytestmark = pytest.mark.slow

START = ("start", "--taxonomy", "reweighting")


def outcomes(name, storage=None):
    return [(t.method, t.params, t.value, t.metrics) for t in search.trials(name, storage=storage)]


def test_the_main_job_is_thirty_trials_of_twenty_epochs_on_the_demo(cli):
    assert cli(*START, "--workers", 0).code == 0
    specs = [job.spec for job in jobs_of("digits-reweighting") if job.role == "trial"]
    assert [spec["experiment"]["epochs"] for spec in specs] == [20] * 30


def test_the_main_job_needs_no_other_flag(launch, cli):
    briefly = (*START, "--epochs", 4)  # the default takes five times as long
    process = launch(*briefly)
    assert process.wait() == 0
    log = process.log.read_text()
    assert "demo" in log
    assert "\x1b" not in log

    name = "digits-reweighting"
    assert cli("status", "--json").json == [
        {
            "name": name,
            "stage": None,
            "waiting": 0,
            "running": 0,
            "complete": 30,
            "failed": 0,
            "finished": True,
            "cancelled": False,
            "eta": None,
            "endings": {"complete": 31},
            "workers": [],
            "has_later_stages": False,
            "stopped_by_upgrade": False,
        }
    ]
    trials = cli("trials", name, "--json").json
    assert [(t["number"], t["state"], t["attempts"]) for t in trials] == [
        (number, "COMPLETE", 1) for number in range(30)
    ]
    assert len({str(t["params"]) for t in trials}) == 30
    assert {(t["split"], t["validation"]) for t in trials} == {("validation", "rehearsal")}
    assert all(t["value"] == t["metrics"]["harmonic"] and t["seconds"] > 0 for t in trials)

    best = cli("best", name, "--json").json
    assert best["value"] == max(t["value"] for t in trials)
    assert best["baseline"]["method"] == "joint"
    assert best["value"] > best["baseline"]["value"] + 10
    assert cli("best", name).out in log

    rows = list(csv.DictReader(io.StringIO(cli("trials", name, "--csv").out)))
    assert [float(row["inc_acc"]) for row in rows] == [t["metrics"]["inc_acc"] for t in trials]
    assert rows[0]["ldam.scale"] == "30.0"

    study = optuna.load_study(study_name=name, storage="sqlite:///fscil-search.db")
    assert [trial.value for trial in study.trials] == [t["value"] for t in trials]
    assert study.best_trial.number == best["number"]

    # The last line is a command that saves the recipe, which `run` scores on the test set.
    assert cli(*shlex.split(log.rpartition(": search ")[2])).code == 0
    run = cli("run", "--config", "recipe.toml", "--sessions", "last", "--json").json
    assert (run["method"], run["params"], run["split"]) == (best["method"], best["params"], "test")

    assert cli(*briefly).out == cli("best", name).out
    assert cli("trials", name, "--json").json == trials


def test_neither_test_labels_nor_the_number_of_workers_change_a_trial(folder):
    options = {"dataset": folder, "backbone": "resnet8", "epochs": 3, "trials": 9, "device": "cpu"}
    options["settings"] = {"batch_size": 16}
    assert search.start("reweighting", name="one", workers=1, **options).complete == 9
    swap(folder / "test/zero", folder / "test/six")
    search.start("reweighting", name="three", workers=3, fresh=True, **options)
    assert outcomes("three") == outcomes("one")
    assert len({value for _, _, value, _ in outcomes("one")}) > 4


def test_two_worker_processes_work_off_a_queue_on_postgres(postgres_url, launch, cli, monkeypatch):
    monkeypatch.setenv("SEARCH_STORAGE", postgres_url.replace("postgresql://", "postgres://"))
    queue = (*START, "--workers", 0, "--epochs", 1, "--name", "q")
    queued = cli(*queue, "--trials", 4)
    assert (queued.code, queued.out) == (0, "")
    assert search.status()[0].waiting == 4

    def both_have_had_a_trial():
        trials = search.trials("q")
        if len({trial.worker for trial in trials} - {None}) == 2:
            return True
        if all(trial.state == "COMPLETE" for trial in trials):  # one was quicker to start
            cli(*queue, "--trials", len(trials) + 2)
        return False

    with Database() as db:
        baseline = claim(db, "keeps the study open", Scope(), lease_seconds=10**6)
        command = ("worker", "--device", "cpu", "--slots", 1, "--exit-when-idle")
        workers = [launch(*command) for _ in range(2)]
        wait_until(both_have_had_a_trial)
        baseline.release()
    assert [worker.wait() for worker in workers] == [0, 0]
    trials = search.trials("q", storage=postgres_url)
    assert {(trial.state, trial.attempts) for trial in trials} == {("COMPLETE", 1)}
    assert {trial.worker.split("/")[1] for trial in trials} == {f"{w.pid}.0" for w in workers}
    assert PASSWORD[:6] not in queued.err + "".join(worker.log.read_text() for worker in workers)
    assert not Path("fscil-search.db").exists()


def test_a_diverged_trial_fails_with_its_reason_and_the_study_goes_on(cli):
    options = ("--trials", 4, "--epochs", 1, "--workers", 1, "--objective", "harmonic")
    output = cli(*START, *options, "--set", "ldam.scale=1e39", "--name", "s")
    assert output.code == 0
    assert "3 of 4 trials complete, 1 failed" in output.out
    failed, *others = search.trials("s")
    assert (failed.state, failed.value, failed.attempts) == ("FAIL", None, 1)
    assert "diverged: the loss is nan in epoch 1" in failed.error
    assert [trial.value for trial in others] == [trial.metrics["harmonic"] for trial in others]
    assert failed.error in cli("trials", "s").out


def test_a_study_in_which_every_trial_fails_is_failed_work(cli):
    output = cli(*START, "--trials", 1, "--workers", 1, "--set", "lr=1e30")
    assert (output.code, output.out) == (1, "")
    assert "no result, because trials failed. The last one: Training diverged" in output.err


def test_a_log_gets_a_plain_line_of_progress_now_and_then(cli, monkeypatch):
    monkeypatch.setattr("search.render.progress.PLAIN_LINE_SECONDS", 0)
    train_once_progress_is_shown(monkeypatch.setattr)
    output = cli(*START, "--trials", 1, "--epochs", 1, "--workers", 1)
    assert "0 of 1 trials: 0%, ETA" in output.err


def test_a_terminal_gets_live_bars(launch, cli):
    command, shown = (*START, "--trials", 1, "--epochs", 1), bytearray()
    cli(*command, "--workers", 0)
    screen, terminal = pty.openpty()

    def watch():
        with suppress(OSError), os.fdopen(screen, "rb") as stream:
            while chunk := stream.read1():
                shown.extend(chunk)

    def has_an_eta():
        epoch = next(epochs)
        for job in held:
            job.renew(epoch, 10**5, [])
        return re.search(rb"ETA \d", bytes(shown))

    with Database() as db, ThreadPoolExecutor(1) as thread:
        # The test plays a worker that makes progress, until the command has drawn it.
        held, epochs = [claim(db, "slow", Scope(), 10**6) for _ in ("baseline", "trial")], count()
        options = {"stderr": terminal, "env": os.environ | {"TERM": "xterm", "COLUMNS": "120"}}
        process = launch(*command, "--workers", 1, **options)
        os.close(terminal)
        thread.submit(watch)
        try:
            wait_until(has_an_eta)
        finally:
            for job in held:
                job.release()
        assert process.wait() == 0
    assert all(part in shown.decode() for part in ("0 of 1 trials", "━", "trial 0 (ldam)"))
    assert process.log.read_text().startswith("digits-reweighting\n\n1 of 1 trials complete.")


def test_run_reports_every_session_on_the_test_set(cli):
    run = cli("run", "--method", "etf", "--epochs", 1, "--set", "etf.bn_affine=true", "--json").json
    assert (run["method"], run["seed"], run["split"]) == ("etf", 1, "test")
    assert run["params"]["etf.bn_affine"] is True
    assert [(s["session"], len(s["task_acc"])) for s in run["sessions"]] == [(0, 1), (1, 2), (2, 3)]
    assert run["sessions"][0]["inc_acc"] is None
    assert run["metrics"]["aacc"] == pytest.approx(sum(s["acc"] for s in run["sessions"]) / 3)
    assert run["train_seconds"] > 0
    assert run["hardware"]["threads"] == 1
    assert list(Path().iterdir()) == []
