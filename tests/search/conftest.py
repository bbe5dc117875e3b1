import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from search import training_process
from search.cli import execute
from tests.forked import ForkedChild

SEARCH = Path(sys.executable).with_name("search")


@dataclass
class Output:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)


@pytest.fixture(scope="session", autouse=True)
def _quick_children():
    """A worker in this process gets its children from a fork server. `launch` starts real ones."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(training_process, "spawn", ForkedChild)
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
