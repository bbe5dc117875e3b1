"""The shell around GPU workers, with stand-ins for the programs that it starts."""

import os
import subprocess
import tarfile
from pathlib import Path

import pytest
import yaml

from tests.support import ROOT, wait_until


def program(name, body):
    Path(name).write_text(f"#!/bin/sh\n{body}\n")
    Path(name).chmod(0o755)
    return str(Path(name).absolute())


@pytest.mark.parametrize("graphs_work", [True, False])
def test_the_gpu_script_uses_graphs_only_after_their_tests_and_packs_its_output(graphs_work):
    body = f'case "$*" in *"-k graphs") exit {int(not graphs_work)};; esac'
    python = program("python", f'{body}\necho "graphs=$SEARCH_CUDA_GRAPHS"')
    variables = os.environ | {"PYTHON": python, "OUT": "out", "SEARCH_CUDA_GRAPHS": "1"}
    code = subprocess.run([ROOT / "benchmarks/gpu.sh", "cifar100"], env=variables).returncode
    assert code == (0 if graphs_work else 1)
    with tarfile.open("out/gpu-results.tar.gz") as packed:
        said = {name: packed.extractfile(name).read().strip() for name in packed.getnames()}
    assert said["throughput-eager.txt"] == b"graphs="
    assert said["slots.txt"] == said["table1.txt"] == (b"graphs=1" if graphs_work else b"graphs=")
    assert ("throughput-graphs.txt" in said) == graphs_work


def test_the_gpu_script_names_the_build_that_an_older_card_needs():
    python = program("python", 'case "$*" in *torch.ones*) exit 1;; esac')
    variables = os.environ | {"PYTHON": python, "OUT": "out"}
    done = subprocess.run([ROOT / "benchmarks/gpu.sh"], env=variables, capture_output=True)
    assert (done.returncode, b"CUDA 12.6" in done.stderr, Path("out").exists()) == (1, True, False)


@pytest.fixture
def container():
    """Start the worker service's command, with this script as `search`."""
    service = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]["worker"]
    command = [word.replace("$$", "$") for word in service["entrypoint"] + service["command"]]
    variables = {"PATH": f"{Path.cwd()}:{os.environ['PATH']}"}
    started = []

    def start(body):
        program("search", body)
        started.append(subprocess.Popen(command, env=variables, stderr=subprocess.PIPE))
        return started[-1]

    yield start
    for process in started:
        process.terminate()
        process.communicate()


def test_a_stopped_container_lets_its_worker_hand_back(container):
    hands_back = "trap 'sleep 0.2; touch handed-back; exit 143' TERM"
    process = container(f'{hands_back}; echo "$@" > began; while :; do sleep 0.05; done')
    wait_until(Path("began").exists)
    process.terminate()
    process.wait()
    assert Path("handed-back").exists()
    assert Path("began").read_text() == "worker --device cuda\n"


def test_a_container_ends_to_be_restarted_unless_its_device_is_at_fault(container):
    assert container("exit 2").wait() == 2  # as when the database is not up yet
    process = container("exit 1")
    assert b"restart its container" in process.stderr.readline()
    with pytest.raises(subprocess.TimeoutExpired):
        process.wait(0.2)
