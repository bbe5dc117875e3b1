"""Run by benchmarks/gpu.sh. These need only `trainers` and `spaces`, and no conftest.py."""

import pytest
import torch

from tests.support.jobs import (
    METHODS,
    STEP_METHODS,
    digits,
    joint_training,
    train,
    weights_after_two_epochs,
)
from tests.support.whole_jobs import FROM_SCRATCH, brief_job, cases, live_through
from trainers.encoders import source
from trainers.encoders.backbones import ResNet
from trainers.engine.hardware import Hardware
from trainers.runtime.randomness import Chance, generator
from trainers.runtime.results import JobFailed

pytestmark = [
    pytest.mark.cuda,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch sees no GPU"),
]
GPU = "cuda:0"


def first_batch(training):
    return next(training.parts.resampler.batches(0, generator(1, Chance.EPOCH)))


@pytest.mark.parametrize("method", STEP_METHODS)
def test_the_gpu_computes_the_cpus_batch_and_loss(method):
    batches, losses = [], []
    for device in ("cpu", GPU):
        model, training = joint_training(Hardware.choose(device, "float32"), method=method).set_up(
            2
        )
        batch = first_batch(training)
        batches.append(batch.images.cpu())
        losses.append(training.parts.step(model, training.parts.objective, batch).item())
    torch.testing.assert_close(*batches)
    assert losses[1] == pytest.approx(losses[0], rel=1e-3)


@pytest.mark.parametrize("method", STEP_METHODS)
def test_no_step_waits_for_the_gpu(method):
    hardware = Hardware.choose(GPU, "mixed", float16=False)  # loss scaling waits once a step
    _, training = joint_training(hardware, method=method).set_up(2)
    list(training.steps(0))
    steps = training.steps(1)
    next(steps)  # uploads the epoch's plan, which may wait
    torch.cuda.set_sync_debug_mode("error")
    try:
        losses = list(steps)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert torch.stack(losses).isfinite().all()


@pytest.mark.parametrize("precision", ["mixed", "float32"])
def test_a_job_learns_on_the_gpu_and_records_its_precision(precision):
    result, _ = train(digits(), GPU, method="balanced-softmax", epochs=20, precision=precision)
    generation = torch.cuda.get_device_capability(GPU)[0]
    mixed = "bfloat16" if generation >= 8 else "float16" if generation == 7 else "float32"
    expected = mixed if precision == "mixed" else "float32"
    assert result.hardware["dtype"] == expected
    assert result.hardware["device"] == torch.cuda.get_device_name(GPU)
    assert result.metrics["base_acc"] > 80
    assert result.metrics["inc_acc"] > 50


@pytest.mark.parametrize("method", ["balanced-softmax+imbsam", "savc"])
def test_a_job_learns_in_float16(monkeypatch, method):
    half = Hardware(torch.device(GPU), torch.float16)
    monkeypatch.setattr(Hardware, "choose", lambda *_, **__: half)
    assert train(digits(), GPU, method=method, epochs=10)[0].metrics["base_acc"] > 50


@cases(("method", "params"), FROM_SCRATCH)
def test_a_job_resumes_and_its_model_loads_on_either_device(tmp_path, monkeypatch, method, params):
    monkeypatch.chdir(tmp_path)
    live_through(brief_job(method, params, precision="float32"), GPU, {})


def test_a_batch_that_does_not_fit_is_explained(monkeypatch):
    monkeypatch.setattr(ResNet, "forward", lambda _, images: images.new_empty(2**40))
    with pytest.raises(JobFailed, match=r"The GPU ran out of memory\. Lower batch_size"):
        train(digits(), GPU)


def test_generators_and_heads_run_on_the_gpu():
    result, _ = train(digits(), GPU, method="deepsmote+ldam+class-mean", epochs=10)
    assert result.metrics["base_acc"] > 80


@pytest.mark.parametrize("solver", ["adamw", "muon"])
def test_each_solver_and_every_head_run_on_the_gpu(solver):
    result, _ = train(digits(), GPU, method="best-head+offset", params={"solver": solver}, epochs=5)
    assert min(head.metrics["base_acc"] for head in result.heads) > 50


@pytest.mark.parametrize("method", STEP_METHODS)
def test_cuda_graphs_give_the_eager_weights(monkeypatch, caplog, method):
    monkeypatch.delenv("SEARCH_CUDA_GRAPHS", raising=False)
    eager = weights_after_two_epochs(GPU, method)
    monkeypatch.setenv("SEARCH_CUDA_GRAPHS", "1")
    torch.testing.assert_close(weights_after_two_epochs(GPU, method), eager, atol=2e-3, rtol=1e-2)
    assert "runs eagerly" not in caplog.text


@pytest.mark.parametrize("method", METHODS)
def test_each_fscil_method_learns_on_the_gpu(method):
    result, _ = train(digits(), GPU, method=method, epochs=10, sessions="all")
    assert result.metrics["acc_s0"] > 50


def test_streamed_batches_equal_those_kept_on_the_gpu(monkeypatch):
    def batch():
        return first_batch(joint_training(Hardware.choose(GPU, "mixed")).set_up(2)[1]).images

    kept = batch()
    monkeypatch.setattr(source, "GPU_SHARE", 0)
    assert batch().equal(kept)
