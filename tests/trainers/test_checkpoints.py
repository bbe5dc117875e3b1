import gc
from dataclasses import dataclass, field
from functools import cache

import pytest
import safetensors.torch
import torch

from tests.support.jobs import make_job
from trainers.encoders.source import PixelSource
from trainers.run.conformance import timeless, tiny_digits
from trainers.run.job import LocalContext, run_job

pytestmark = pytest.mark.slow

digits = cache(tiny_digits)
SOLVING = {"warmup": 0.7, "label_smoothing": 0.1}  # it stops within the warm-up


@dataclass
class RecordingContext(LocalContext):
    """Takes a checkpoint after every epoch."""

    kept: list = field(default_factory=list)

    def epoch_done(self, progress, checkpoint):
        self.kept.append((progress, checkpoint()))

    def run(self, job):
        return LocalContext(self.dataset, self.device).run(job)


def run(job, checkpoint=None):
    context = RecordingContext(digits(), "cpu", checkpoint=checkpoint)
    return run_job(job, digits(), "cpu", context), context.kept


@pytest.mark.parametrize(
    ("job", "stops"),
    [
        # Within the base session, at its end, and within the last.
        (lambda: make_job(digits(), "cmo+ldam", sessions="all", split="test"), [1, 2, 5]),
        (lambda: make_job(digits(), "etf+imbsam"), [1, 2]),
        (lambda: make_job(digits(), "deepsmote", epochs=1).generator("last"), [1]),
        (lambda: make_job(digits(), "imbsam", SOLVING | {"solver": "muon"}), [1]),
        (lambda: make_job(digits(), "etf+sam", SOLVING | {"solver": "adamw"}), [1]),
        (lambda: make_job(digits(), "fact", SOLVING | {"solver": "muon"}).first_stage(), [1]),
    ],
    ids=["sessions", "one training", "Adam", "Muon", "AdamW", "first stage"],
)
def test_a_resumed_job_equals_an_unbroken_one_bit_for_bit(job, stops):
    job = job()
    job = job.model_copy(update={"keep_weights": True} if job.kind == "joint" else {})
    whole, kept = run(job)
    for epoch in stops:
        resumed, rest = run(job, kept[epoch - 1][1])
        assert [progress for progress, _ in rest] == [progress for progress, _ in kept[epoch:]]
        assert timeless(resumed) == timeless(whole)


def test_training_time_includes_what_came_before_the_checkpoint():
    job = make_job(digits(), epochs=1)
    tensors = safetensors.torch.load(run(job)[1][0][1]) | {"seconds": torch.tensor(1000.0)}
    assert run(job, safetensors.torch.save(tensors))[0].train_seconds > 1000


def test_a_resumed_job_gives_each_session_the_time_that_it_took():
    job = make_job(digits(), sessions="all", split="test")
    tensors = safetensors.torch.load(run(job)[1][4][1])  # within the last of three sessions
    clocks = {"from0.seconds": 1000.0, "from2.seconds": 2000.0, "seconds": 2500.0}
    assert clocks.keys() <= tensors.keys()
    tensors |= {name: torch.tensor(seconds) for name, seconds in clocks.items()}
    result = run(job, safetensors.torch.save(tensors))[0]
    assert 500 < result.update_seconds < 1000 < 2500 < result.train_seconds


@pytest.mark.parametrize("method", ["cmo+ldam+imbsam", "deepsmote", "warp"])
def test_a_finished_job_frees_its_pixels_without_the_garbage_collector(method):
    """On a GPU they would pile up over a worker's trials."""
    job = make_job(digits(), method, epochs=1)
    gc.collect()
    gc.disable()
    try:
        LocalContext(digits(), "cpu").run(job)
        assert not [held for held in gc.get_objects() if type(held) is PixelSource]
    finally:
        gc.enable()


def test_a_checkpoint_in_another_format_means_starting_over():
    job = make_job(digits(), epochs=1)
    tensors = safetensors.torch.load(run(job)[1][0][1]) | {"format": torch.tensor(99)}
    assert len(run(job, safetensors.torch.save(tensors))[1]) == 1
