"""The number of workers by free memory, and what a dry run says of memory and disk."""

import mmap
import subprocess
import sys
from pathlib import Path

import pytest

import search
from search.execution import devices, free_memory
from spaces.jobs import Job
from spaces.recipe import Recipe
from tests.support.jobs import digits
from trainers.footprint import memory_bytes
from trainers.preparation import define_experiment

GB = 10**9


@pytest.mark.parametrize(
    ("files", "free"),
    [
        ({"proc/self/cgroup": "0::/"}, 1024 * 20_000_000),
        (
            {
                "proc/self/cgroup": "0::/job/step",
                "sys/fs/cgroup/job/step/memory.max": "max\n",
                "sys/fs/cgroup/job/memory.max": f"{8 * GB}\n",
                "sys/fs/cgroup/job/memory.stat": f"file {5 * GB}\nanon {GB}\nanon_thp 0\n",
            },
            7 * GB,
        ),
        (
            {
                "proc/self/cgroup": "5:cpu:/docker/1\n4:memory:/docker/1\n0::/",
                "sys/fs/cgroup/memory/memory.limit_in_bytes": f"{4 * GB}\n",
                "sys/fs/cgroup/memory/memory.stat": f"rss 1\ntotal_rss {GB}\n",
            },
            3 * GB,
        ),
    ],
    ids=["no limit", "a Slurm job", "an older container"],
)
def test_free_memory_is_the_least_that_any_limit_leaves(monkeypatch, tmp_path, files, free):
    files["proc/meminfo"] = "MemFree:  1 kB\nMemAvailable:   20000000 kB\n"
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    monkeypatch.setattr(free_memory, "ROOT", tmp_path)
    assert free_memory.free_bytes() == free


def test_the_estimate_for_photos_is_near_what_they_take():
    experiment = define_experiment("digits", digits(), backbone="resnet18")
    experiment = experiment.model_copy(update={"crop_side": 224})
    recipe = Recipe.parse("joint", {"batch_size": 128})
    job = Job.of(
        recipe, experiment=experiment, sessions="last", seed=1, split="test", objective="acc_last"
    )
    assert 4.5 * GB < memory_bytes(job) < 5.5 * GB  # it takes 4.45


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "free", "said"),
    [
        ("start --taxonomy optimizer --trials 1 --epochs 1", 2.5, "Workers: 2 on cpu"),
        ("start --taxonomy optimizer --trials 1 --epochs 1 --workers 2", 0.5, "Workers: 2 on cpu"),
        ("worker --exit-when-idle", 0.5, "Workers: 1 on cpu"),
    ],
)
def test_only_as_many_workers_start_unasked_as_memory_holds(cli, monkeypatch, command, free, said):
    monkeypatch.setattr(devices, "_count_cores", lambda: 4)
    monkeypatch.setattr(devices, "free_bytes", lambda: round(free * GB))
    search.start("optimizer", trials=1, epochs=1, workers=0)
    output = cli(*command.split(), "--device", "cpu")
    assert (output.code, said in output.err) == (0, True)
    assert ("GB of memory" in output.err) == ("--workers" not in command)


@pytest.mark.slow
def test_a_dry_run_foretells_the_growth_of_the_database(monkeypatch):
    monkeypatch.setattr("trainers.probe._time", lambda steps: 1.0)
    options = {"methods": "joint,teen", "seeds": "1", "epochs": "1", "backbone": "resnet20"}
    cost = search.benchmark(**options, dry_run=True)
    search.benchmark(**options, workers=1)
    assert cost.database_bytes == pytest.approx(Path("fscil-search.db").stat().st_size, rel=0.25)


@pytest.mark.slow
def test_a_training_process_gives_a_large_tensor_back_at_once():
    script = """
import torch
from trainers.engine.hardware import configure_device
configure_device("cpu", 1)
large, above_it = torch.ones(50_000_000), torch.ones(1_000_000)
pages = lambda: int(open("/proc/self/statm").read().split()[1])
before = pages()
del large
print(before - pages())
"""
    pages = int(subprocess.check_output([sys.executable, "-c", script]))
    assert pages * mmap.PAGESIZE > 0.19 * GB
