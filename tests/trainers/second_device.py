"""Whole jobs on a pretend GPU. test_second_device.py runs these in a process of their own."""

import pytest
import torch

from spaces.recipe import Recipe
from spaces.registry import BUILT_IN
from tests.support import whole_jobs
from tests.support.pretend_gpu import DEVICE, pretend_gpu
from tests.support.published import KINDS, write_published
from tests.support.whole_jobs import FITS, FROM_SCRATCH, PRETRAINED, brief_job, cases, live_through

MEMO = {}


@pytest.fixture(autouse=True)
def faults(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SEARCH_CACHE", str(tmp_path / "cache"))
    torch.set_num_threads(1)
    with pretend_gpu() as found:
        yield found
    assert not found, "\n".join(sorted(found))


def test_the_cases_have_every_part_and_every_kind_of_backbone():
    methods = [method for method, _ in FROM_SCRATCH] + [row[-1] for row in PRETRAINED + FITS]
    parts = {part.name for method in methods for part in Recipe.parse(method, {}).techniques}
    assert parts == set(BUILT_IN)
    assert {kind for _, kind, _ in PRETRAINED} == set(KINDS)


def test_the_device_refuses_and_notes_what_a_gpu_would(faults):
    there = torch.ones(2, 2, 1, device=DEVICE)
    with pytest.raises(RuntimeError, match="same device"):
        there + torch.ones(2)
    with pytest.raises(TypeError, match="numpy"):
        there.numpy()
    there @ there.mT
    assert "C compiler" in faults.pop()


@cases(("method", "params"), FROM_SCRATCH)
def test_a_job_from_scratch(method, params):
    live_through(brief_job(method, params), DEVICE, MEMO)


@cases(("finetune", "kind", "method"), PRETRAINED)
def test_a_job_on_a_pretrained_backbone(tmp_path, finetune, kind, method):
    backbone = str(write_published(kind, tmp_path / kind))
    live_through(brief_job(method, backbone=backbone, finetune=finetune, epochs=1), DEVICE, {})


def test_a_job_on_streamed_photos(monkeypatch):
    monkeypatch.setattr("trainers.encoders.source.fits", lambda images, device: False)
    job = brief_job("cmo", backbone="resnet18", epochs=1)
    photos = job.experiment.model_copy(update={"crop_side": 6, "flip": True})
    live_through(job.model_copy(update={"experiment": photos}), DEVICE, {})


def test_a_head_trial():
    whole_jobs.try_a_head(DEVICE)


@cases(("finetune", "head"), FITS)
def test_a_fit(tmp_path, finetune, head):
    whole_jobs.fit(str(write_published("dinov2", tmp_path / "net")), finetune, head, DEVICE)
