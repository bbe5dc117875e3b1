"""Free memory, the batches that suit it, and what a dry run says of memory and disk."""

import mmap
import subprocess
import sys
from pathlib import Path

import pytest

import search
from search.execution import machine
from spaces.jobs import Job
from spaces.recipe import Recipe
from spaces.runs import Run
from tests.support.folders import write_noise
from tests.support.jobs import digits
from tests.support.studies import jobs_of
from trainers.run.footprint import memory_bytes
from trainers.run.preparation import define_experiment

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
    monkeypatch.setattr(machine, "ROOT", tmp_path)
    assert machine.free_bytes() == free


def photo_job(method, batch_size=128):
    experiment = define_experiment("digits", digits(), backbone="resnet18")
    experiment = experiment.model_copy(update={"crop_side": 224})
    recipe = Recipe.parse(method, {"batch_size": batch_size})
    return Job.of(
        recipe, experiment=experiment, sessions="last", seed=1, split="test", objective="acc_last"
    )


def test_the_estimate_for_photos_is_near_what_they_take():
    assert 4.5 * GB < memory_bytes(photo_job("joint")) < 5.5 * GB  # it takes 4.45


def test_the_estimate_follows_the_images_that_a_method_trains_on():
    episode = 2 * 6 * 16  # six base classes, also turned, whatever the batch size
    assert memory_bytes(photo_job("cec", 8)) == memory_bytes(photo_job("joint", episode))
    assert memory_bytes(photo_job("limit")) == memory_bytes(photo_job("joint", 128 + 3))
    teen = photo_job("teen")
    assert memory_bytes(teen) < 3 * GB < 4.5 * GB < memory_bytes(teen.first_stage())
    vit = [memory_bytes(photo_job("yourself", size).first_stage()) for size in (8, 128)]
    assert vit[0] == vit[1] > 8 * GB


@pytest.mark.parametrize(
    ("backbone", "method", "params", "images", "measured"),
    [
        ("resnet20", "joint-strong", {"base_only": True}, 30_200, 3.2),
        ("resnet18", "joint-strong", {}, 3640, 2.2),
        ("resnet18", "best-head+offset", {"best-head.turned": True}, 3640, 5.7),
        ("resnet8", "ridge", {"ridge.random_features": 6000}, 700, 1.8),
    ],
)
def test_the_estimate_for_a_head_is_near_what_it_takes(backbone, method, params, images, measured):
    experiment = define_experiment("digits", digits(), backbone=backbone, flip=True, pad=4)
    assert experiment.training_images == digits().listed.sum()
    run = Run(experiment=experiment.model_copy(update={"training_images": images}), seed=1)
    job = run.job(Recipe.parse(method, params), "acc_last", "test")
    assert measured * GB < memory_bytes(job) < 1.5 * measured * GB


def drawn_batch_sizes(name):
    return {job.spec["params"]["batch_size"] for job in jobs_of(name) if job.role == "trial"}


@pytest.mark.parametrize(
    ("options", "sizes"),
    [
        ({}, {32, 64, 128}),
        ({"image_size": 160}, {32, 64, 128}),
        ({"image_size": 128}, {64, 128, 256}),
        ({"as_published": True}, {32, 64, 128}),
        ({"ranges": {"batch_size": {"choices": [128, 512]}}}, {128, 512}),
    ],
)
def test_a_search_of_large_photos_draws_no_batch_above_the_default(options, sizes):
    photos = write_noise("photos", {"a": 30, "b": 30, "c": 30, "d": 5}, side=240)
    search.start(method="joint", dataset=photos, name="s", trials=20, workers=0, **options)
    assert drawn_batch_sizes("s") == sizes


def test_a_stored_search_of_photos_goes_on_with_its_batches(monkeypatch):
    photos = write_noise("photos", {"a": 30, "b": 30, "c": 30, "d": 5}, side=240)
    options = {"method": "joint", "dataset": photos, "name": "s", "workers": 0}
    with monkeypatch.context() as earlier:
        earlier.setattr("trainers.run.preparation.small_batch_sizes", lambda *_: ())
        search.start(trials=2, **options)
    search.start(trials=20, **options)
    assert drawn_batch_sizes("s") == {64, 128, 256}


@pytest.mark.slow
def test_a_dry_run_foretells_the_growth_of_the_database(monkeypatch, folder):
    monkeypatch.setattr("trainers.run.probe._time", lambda steps: 1.0)
    options = {"methods": "joint,teen", "seeds": "1", "epochs": "1", "backbone": "resnet20"}
    options["dataset"] = folder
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
