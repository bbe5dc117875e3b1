"""Running out of memory. A plugin asks for more than any machine has, or is killed."""

import logging
import multiprocessing
import threading
import uuid
from pathlib import Path

import pytest

import search
from search.execution import child, training_process
from search.execution.messages import Assignment
from storage.database import Database
from storage.queue import Scope, claim
from tests.support import wait_until
from tests.support.whole_jobs import brief_job
from trainers.engine.memory import OutOfMemory, explaining_memory

GREEDY = """
import os
from typing import Annotated

import numpy
import torch

from search.plugins import CrossEntropy, Technique, Uniform


class GreedySettings(Technique):
    name = "greedy"
    taxonomy = "reweighting"
    share: Annotated[float, Uniform(0, 1), "Unused"] = 0.5


class Greedy(CrossEntropy):
    Settings = GreedySettings

    def __init__(self, settings, session):
        open("attempts", "a").write("x")
        {}
"""
ADVICE = "This machine ran out of memory. Lower batch_size (now 64) with --set"
TOO_MUCH = "torch.empty(2**58)"


def greedy(statement):
    Path("greedy.py").write_text(GREEDY.format(statement))
    return "--plugin", "greedy.py", "--method", "greedy", "--epochs", 1, "--device", "cpu"


@pytest.mark.parametrize("statement", [TOO_MUCH, "numpy.empty(2**58)"])
def test_a_run_names_the_setting_to_lower(cli, statement):
    output = cli("run", *greedy(statement))
    assert (output.code, ADVICE in output.err) == (1, True)


def test_a_command_that_runs_no_job_explains_it_too(cli, monkeypatch):
    monkeypatch.setattr("trainers.run.probe._time", lambda steps: bytearray(2**60))
    output = cli("run", "--method", "joint", "--dry-run")
    assert (output.code, "ran out of memory" in output.err) == (1, True)


@pytest.mark.slow
@pytest.mark.parametrize("statement", [TOO_MUCH, "os.kill(os.getpid(), 9)"])
def test_two_trials_fail_at_their_first_attempt_and_the_rest_wait_for_a_larger_device(
    cli, monkeypatch, statement
):
    attempts = Path("attempts")
    attempts.touch()
    monkeypatch.setattr(training_process, "count_kills", lambda: len(attempts.read_text()))
    output = cli("start", *greedy(statement), "--trials", 5, "--workers", 1, "--name", "s")
    assert output.code == 1
    assert f"s cannot run here. {ADVICE}" in " ".join(output.err.split())
    assert "Traceback" not in output.err
    assert attempts.read_text() == "xxx"
    assert [trial.state for trial in search.trials("s")] == ["FAIL"] * 2 + ["WAITING"] * 3


@pytest.mark.slow
def test_a_trial_that_runs_out_after_a_checkpoint_resumes_from_it_once(cli):
    later = f"self.begin_epoch = lambda epoch: epoch and {TOO_MUCH}"
    flags = greedy(f"super().__init__(session); {later}")
    cli("start", *flags, "--epochs", 2, "--trials", 1, "--workers", 1, "--name", "s")
    (trial,) = search.trials("s")
    assert (trial.state, ADVICE in trial.error) == ("FAIL", True)
    assert Path("attempts").read_text() == "xx"


@pytest.mark.slow
def test_a_trial_that_has_fitted_elsewhere_keeps_its_checkpoint(cli):
    flags = greedy(TOO_MUCH)
    cli("start", *flags, "--trials", 1, "--workers", 0, "--name", "s")
    with Database() as db:
        taken = list(iter(lambda: claim(db, "larger", Scope()), None))
        (trial,) = (job for job in taken if job.spec["method"] == "greedy")
        trial.save(b"", 1, 2, [])
        for job in taken:
            job.release()
    states = []
    for _ in range(3):
        cli("worker", "--plugin", "greedy.py", "--slots", 1, "--exit-when-idle")
        states.append(search.trials("s")[0].state)
    assert states == ["WAITING", "WAITING", "FAIL"]


@pytest.mark.slow
def test_a_refused_connection_in_a_job_is_named(cli):
    flags = greedy("raise ConnectionRefusedError('no logger')")
    cli("start", *flags, "--trials", 1, "--workers", 1, "--name", "s")
    assert "ConnectionRefusedError: no logger" in search.trials("s")[0].error


@pytest.mark.parametrize(
    ("job", "setting"),
    [
        (lambda: brief_job("cec+offset"), r"cec\.queries \(now 2\)"),
        (lambda: brief_job("cec").first_stage(), "batch_size"),
        (lambda: brief_job("yourself").first_stage(), r"yourself\.vit_batch"),
        (lambda: brief_job("deepsmote").generator("last"), "Lower --image-size"),
    ],
)
def test_the_advice_names_what_sizes_that_jobs_batches(job, setting):
    with pytest.raises(OutOfMemory, match=f"^The GPU.*{setting}"), explaining_memory(job()):
        raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB.")


def test_another_error_is_not_taken_for_lack_of_memory():
    with pytest.raises(RuntimeError, match="illegal memory"), explaining_memory():
        raise RuntimeError("CUDA error: an illegal memory access was encountered")


def test_an_idle_slot_lets_go_of_what_its_jobs_kept_on_the_device(monkeypatch):
    events, (ours, theirs) = [], multiprocessing.Pipe()

    class Backbone:
        def __del__(self):
            events.append("dropped")

    def serve():
        with pytest.raises(EOFError):
            child.serve("cuda:0", theirs)

    monkeypatch.setattr(child, "IDLE_SECONDS", 0.01)
    monkeypatch.setattr(child, "configure_device", lambda device, threads: None)
    monkeypatch.setattr(child, "log", logging.Logger("unused"))
    monkeypatch.setattr(child.heartbeat, "listener", child.heartbeat.listener)
    monkeypatch.setattr(child, "_attempt", lambda *given: given[-1].update(kept=Backbone()))
    monkeypatch.setattr("torch.cuda.empty_cache", lambda: events.append("emptied"))
    ours.send(Assignment(uuid.uuid4(), {}, None, None))
    (thread := threading.Thread(target=serve)).start()
    with ours:
        wait_until(lambda: len(events) == 3)
        ours.recv(), ours.recv()
    thread.join()
    assert events == ["emptied", "dropped", "emptied"]


@pytest.mark.parametrize(("place", "what"), [("DEVICE", "The GPU"), ("HOST", "This machine")])
def test_cudnn_running_out_of_memory_is_no_crash(place, what):
    error = RuntimeError(f"cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_{place}_ALLOCATION_FAILED")
    with pytest.raises(search.JobFailed, match=f"{what} ran out of memory"), explaining_memory():
        raise error
