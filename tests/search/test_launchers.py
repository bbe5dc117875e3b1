"""Ray for real, on a cluster of this test's own. Slurm through a stand-in for `sbatch`."""

import os
import pickle
import re
import secrets
import signal
import subprocess
import sys
import tempfile
from itertools import pairwise
from pathlib import Path
from urllib.parse import quote

import pytest

import search
from search.execution.launchers.ray_actors import workers_in_memory
from tests.support import wait_until
from tests.support.postgres import PASSWORD, free_port
from tests.support.studies import ENDLESS, is_training, queue_study

pytestmark = pytest.mark.slow

RAY_SETTINGS = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # keeps it on loopback, on Linux too
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_worker_niceness": "0",  # at Ray's 15, any other program would starve the worker
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(32),
}
SBATCH = """#!/bin/sh
echo "$@" > sbatch-arguments; cp "$1" sbatch-script; printenv SEARCH_STORAGE > "$SEEN"
echo "Submitted batch job 77"
"""


def shows_the_password(data):
    return any(form.encode() in data for form in (PASSWORD, quote(PASSWORD, safe="")))


@pytest.fixture
def programs(tmp_path_factory, monkeypatch):
    programs = tmp_path_factory.mktemp("bin")
    for name in ("sbatch", "srun"):
        (programs / name).write_text(SBATCH)
        (programs / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{programs}:{os.environ['PATH']}")
    monkeypatch.setenv("SEEN", str(programs / "seen"))
    monkeypatch.setenv("SEARCH_STORAGE", "to be replaced")
    return programs


@pytest.mark.parametrize(
    ("flags", "variables", "device", "memory"),
    [
        ([], {}, "cuda", ["8G"]),
        (["--gpus", 2, "--slots", 3], {}, "cuda", ["48G"]),
        (["--gpus", 0], {}, "cpu", ["8G"]),
        (["--device", "cpu"], {"SBATCH_MEM_PER_CPU": "2G"}, "cpu", []),
    ],
)
def test_a_slurm_job_asks_for_memory_and_insists_on_the_device_that_it_reserves(
    cli, programs, sqlite_url, monkeypatch, flags, variables, device, memory
):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert cli("worker", "--slurm", 2, *flags, "--storage", sqlite_url).code == 0
    script = Path("sbatch-script").read_text()
    assert re.findall(r"#SBATCH --mem=(.*)", script) == memory
    assert "wckey" not in script
    (cores,) = re.findall(r"#SBATCH (--cpus-per-task=.*)", script)
    assert cores in re.findall(r"^srun .*", script, re.MULTILINE)[0].split()
    placed = pickle.loads(next(Path().rglob("77_0_submitted.pkl")).read_bytes())
    request = dict(pairwise(placed.function.arguments))
    assert request["--device"] == device
    assert request["--slots"] == ("3" if "--slots" in flags else "1")


def test_a_slurm_job_gets_the_password_by_its_environment_alone(
    cli, postgres_url, tmp_path, programs
):
    flags = ["--partition", "spot", "--gpus", 2, "--time", "2:00:00", "--data-root", "/scratch"]
    output = cli("worker", "--slurm", 3, *flags, "--storage", postgres_url)
    assert "scancel 77" in output.err

    script = Path("sbatch-script").read_text()
    for line in ("array=0-2", "partition=spot", "gres=gpu:2", "time=120", "requeue"):
        assert f"#SBATCH --{line}" in script
    assert shows_the_password((programs / "seen").read_bytes())
    assert not shows_the_password(repr(os.environ).encode())  # later calls would use that database
    assert not any(shows_the_password(f.read_bytes()) for f in tmp_path.rglob("*") if f.is_file())
    placed = pickle.loads(next(tmp_path.rglob("77_0_submitted.pkl")).read_bytes())
    assert "--exit-when-idle" in placed.function.arguments
    assert ("--data-root", "/scratch") in pairwise(placed.function.arguments)
    assert placed._timeout_min == 120  # which submitit needs as a number, to requeue at the limit


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--slurm", 1, "--ray", "auto"], "not both"),
        (["--partition", "spot"], "go with --slurm"),
        (["--slurm", 1, "--time", "2h\n#SBATCH"], "--time cannot be"),
        (["--slurm", 1, "--time", "9" * 5000], "--time cannot be"),
        (["--slurm", 1, "--device", "gpu"], "Unknown device"),
        (["--lease", 0], "lease cannot be"),
        (["--lease", "nan"], "lease cannot be"),
        (["--data-root", "nowhere"], "no folder"),
    ],
)
def test_wrong_worker_flags_are_named(cli, flags, message):
    output = cli("worker", *flags)
    assert output.code == 2
    assert message in output.err


@pytest.mark.parametrize(("partition", "here"), [("gpu\necho here", "a"), ("gpu", "a\necho here")])
def test_no_text_adds_a_line_to_the_batch_script(
    cli, programs, sqlite_url, monkeypatch, partition, here
):
    Path(here).mkdir()
    monkeypatch.chdir(here)
    output = cli("worker", "--slurm", 1, "--partition", partition, "--storage", sqlite_url)
    assert (output.code, "control characters" in output.err) == (2, True)
    assert not Path("sbatch-script").exists()


def test_ray_places_a_worker_and_stopping_hands_its_trial_back(launch, postgres_url):
    queue_study(postgres_url, epochs=ENDLESS)
    address = f"127.0.0.1:{free_port()}"
    (download := Path("download").absolute()).mkdir()
    (download / "pydantic.py").write_text("open(f'{__file__}.ran', 'w').close()")  # Ray tries it
    with tempfile.TemporaryDirectory() as folder:  # short, for the sockets in it
        head = [Path(sys.executable).with_name("ray"), "start", "--head", "--block"]
        head += ["--node-ip-address=127.0.0.1", f"--port={address.rpartition(':')[2]}"]
        head += ["--num-cpus=1", "--num-gpus=0", "--include-dashboard=false"]
        head += ["--disable-usage-stats", f"--temp-dir={folder}", "--object-store-memory=80000000"]
        # Without this file Ray asks the clouds' metadata addresses where it is.
        Path(folder, "ray_bootstrap_config.yaml").write_text("max_workers: 0")
        quiet = {"stdout": subprocess.DEVNULL, "env": os.environ | RAY_SETTINGS | {"HOME": folder}}
        with subprocess.Popen(head, **quiet) as cluster:
            try:
                wait_until(lambda: Path(folder, "ray_current_cluster").exists() or cluster.poll())
                environment = quiet["env"] | {"SEARCH_STORAGE": postgres_url}
                driver = launch("worker", "--ray", address, env=environment, cwd=download)
                wait_until(lambda: is_training(postgres_url) or driver.poll() is not None)
                assert list(download.glob("*.ran")) == []
                commands = subprocess.check_output(["ps", "-ww", "-eo", "args"])
                assert b"search.cli.tethered" in commands, driver.log.read_text()
                assert not any(
                    shows_the_password(line)
                    for line in commands.splitlines()
                    if b"tethered" in line
                )
                driver.terminate()
                assert driver.wait() == 128 + signal.SIGTERM
            finally:
                cluster.terminate()
    history = search.baseline("s", storage=postgres_url).history
    assert [attempt.ending for attempt in history] == ["handed back"]


def test_ray_gets_no_more_cpu_workers_than_each_node_has_memory_for():
    sizes = [(64, 100e9, True), (4, 100e9, True), (8, 2e9, True), (0, 50e9, True), (8, 99e9, False)]
    nodes = [{"Resources": {"CPU": c, "memory": m}, "Alive": alive} for c, m, alive in sizes]
    assert [workers_in_memory(nodes, slots) for slots in (1, 2)] == [12 + 4 + 1, 6 + 4 + 1]
