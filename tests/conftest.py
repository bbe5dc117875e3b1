import gc
import os
import random
import shutil
import subprocess
from functools import cache
from pathlib import Path

# Train in float32 on every processor, so that the tests' numbers hold on each.
if "avx512_bf16" in Path("/proc/cpuinfo").read_text():
    os.environ["ATEN_CPU_CAPABILITY"] = "avx2"  # before torch is imported
# Idle threads that spin take the cores from the other tests.
os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_WAIT_POLICY="PASSIVE")
os.environ["TORCH_DISABLE_NATIVE_JIT"] = "1"  # as `import search` does, which comes too late here
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each command compiles all of our source

import numpy as np
import pytest
import torch
import typer
from hypothesis import settings

import search.planning.fits  # noqa: F401 (before any test patches the heads that it imports)
from search.cli.commands import execute
from search.execution import training_process
from storage.database import Database
from tests.support.clock import Clock
from tests.support.commands import SEARCH, Output
from tests.support.folders import write_digits_folder
from tests.support.forked import ForkedChild
from tests.support.postgres import throwaway_postgres
from tests.support.published import write_published
from trainers.encoders.features import BATCH
from trainers.run.probe import Probe

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
gc.set_threshold(50_000)  # as the command does


def pytest_collection_modifyitems(items):
    for item in items:
        if "postgres" in item.fixturenames:
            item.add_marker(pytest.mark.slow)
    gc.freeze()  # no collection looks through the imported libraries again


@pytest.fixture(scope="session", autouse=True)
def _own_environment(tmp_path_factory):
    """Never the user's database or cache."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [*os.environ]:
            if name.startswith(("SEARCH_", "PG")) or name == "FORCE_COLOR":
                patch.delenv(name)
        patch.setenv("SEARCH_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setattr("trainers.run.probe.PROBE_SECONDS", 0.01)  # no test relies on the timing
        torch.set_num_threads(1)  # results depend on it, and commands under test change it
        yield


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def _same_random_numbers():
    """What a test draws does not depend on the run, or on the tests before it."""
    random.seed(0)
    np.random.seed(0)
    torch.default_generator.manual_seed(0)


@pytest.fixture(scope="session")
def postgres():
    with throwaway_postgres() as server:
        yield server


@pytest.fixture
def sqlite_url(tmp_path):
    return f"sqlite:///{tmp_path}/studies.db"


@pytest.fixture
def postgres_url(postgres):
    return postgres.new_database()


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def url(request):
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture
def db(url):
    """Every test that uses this runs on SQLite and on Postgres."""
    with Database(url) as database:
        database.set_up()
        yield database


@pytest.fixture(scope="session")
def _pristine_folder(tmp_path_factory):
    return write_digits_folder(tmp_path_factory.mktemp("pristine"))


@pytest.fixture
def folder(_pristine_folder, tmp_path):
    """A dataset that the test may change: 4 base classes of 30 images, then 2 sessions of 2."""
    return shutil.copytree(_pristine_folder, tmp_path / "images")


@pytest.fixture(scope="session", autouse=True)
def _quick_children():
    """A worker in this process gets its children from a fork server. `launch` starts real ones."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(training_process, "spawn", ForkedChild)
        yield


@pytest.fixture(scope="session", autouse=True)
def _one_parser():
    """Typer would build the whole tree of commands again for each one that a test runs."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(typer.main, "get_command", cache(typer.main.get_command))
        yield


@pytest.fixture
def cli(capfd):
    """Run a command in this process. Its workers still train in real child processes."""

    def run(*arguments):
        code = execute([str(argument) for argument in arguments])
        return Output(code, *capfd.readouterr())

    return run


@pytest.fixture
def launch(tmp_path):
    """Start the real command, with its output in `process.log`. It ends with the test."""
    processes = []

    def start(*arguments, **options):
        log = tmp_path / f"process-{len(processes)}.log"
        with log.open("w") as file:
            streams = {"stdout": file, "stderr": file}
            process = subprocess.Popen([SEARCH, *map(str, arguments)], **streams | options)
        process.log = log
        processes.append(process)
        return process

    yield start
    for process in processes:
        process.kill()
        process.wait()


@pytest.fixture
def clock(monkeypatch):
    return Clock(monkeypatch)


@pytest.fixture
def seconds_per_image(monkeypatch):
    """Decide what a fit measures when it times a backbone, and so what it has time for."""

    def decide(seconds, per_score=0.0):
        trained = {"lora": 3.5 * seconds, "full": 4 * seconds}
        monkeypatch.setattr("trainers.run.probe._time", lambda _: BATCH * seconds)
        monkeypatch.setattr(Probe, "seconds_per_flop", lambda _: 0.0)
        monkeypatch.setattr(Probe, "seconds_per_score", lambda _: per_score)
        monkeypatch.setattr(
            Probe, "seconds_per_trained_image", lambda _, job: trained[job.experiment.finetune]
        )

    return decide


@pytest.fixture(scope="session")
def published(tmp_path_factory):
    """Give the folder of a tiny pretrained model of some kind."""
    root = tmp_path_factory.mktemp("published")
    return cache(lambda kind: str(write_published(kind, root / kind)))
