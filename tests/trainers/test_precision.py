"""float16 and TF32, as far as a processor can show them."""

from itertools import islice

import pytest
import safetensors.torch
import torch
from torch import nn

from tests.support.jobs import CPU, joint_training
from tests.support.whole_jobs import brief_job, few_digits
from trainers.engine import loop
from trainers.engine.hardware import Hardware
from trainers.run.conformance import RecordingContext, timeless
from trainers.run.job import run_job

HALF = Hardware(torch.device("cpu"), torch.float16)


@pytest.fixture(autouse=True)
def _without_onednn(monkeypatch):
    """Its float16 convolutions are several times slower than torch's own on most processors."""
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)


@pytest.mark.parametrize(
    ("capability", "mixed"),
    [(6, torch.float32), (7, torch.float16), (8, torch.bfloat16), (12, torch.bfloat16)],
)
def test_a_gpu_gets_the_16_bits_that_it_is_fast_in(monkeypatch, capability, mixed):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (capability, 5))
    chosen = [Hardware.choose("cuda:0", name).dtype for name in ("mixed", "float32")]
    assert chosen == [mixed, torch.float32]
    assert Hardware.choose("cuda:0", "mixed", float16=False).dtype != torch.float16


def test_float32_on_a_gpu_forbids_tf32_and_then_restores_the_users_choice():
    convolutions, gpu = torch.backends.cudnn.conv, Hardware(torch.device("cuda:0"))
    for block in (gpu.full_float32, gpu.autocast):
        with block():
            assert convolutions.fp32_precision == "ieee"
        assert convolutions.fp32_precision == "tf32"
    with Hardware(gpu.device, torch.bfloat16).full_float32():
        assert convolutions.fp32_precision == "tf32"


def first_gradient(hardware, method, factor):
    joint = joint_training(hardware, few_digits(), method=method, validation="rehearsal")
    model, training = joint.set_up(1)
    losses = training.parts.objective.losses
    training.parts.objective.losses = lambda *given: factor * losses(*given)
    next(training.steps(0))
    return model.backbone.conv1.weight.grad / factor


@pytest.mark.parametrize("method", ["joint", "sam", "imbsam"])
def test_gradients_too_small_for_float16_come_out_as_in_float32(method):
    half, full = (first_gradient(own, method, factor=1e-5) for own in (HALF, CPU))
    assert (half - full).norm() < 0.2 * full.norm()


@pytest.mark.parametrize("method", ["joint", "sam", "imbsam"])
def test_a_step_that_overflows_is_skipped_and_spoils_no_statistic(monkeypatch, method):
    monkeypatch.setattr(loop, "FIRST_SCALE", 2.0**40)
    model, training = joint_training(HALF, few_digits(), method=method).set_up(1)
    before = [weight.clone() for weight in model.parameters()]
    (loss,) = islice(training.steps(0), 1)
    assert all(map(torch.equal, model.parameters(), before))
    assert nn.utils.get_total_norm([loss, *(b.float() for b in model.buffers())]).isfinite()
    assert training.scaler.get_scale() == 2.0**39


def run(monkeypatch, hardware, job, checkpoint=None):
    monkeypatch.setattr(Hardware, "choose", lambda *_, **__: hardware)
    context = RecordingContext(few_digits(), "cpu", checkpoint=checkpoint)
    return timeless(run_job(job, few_digits(), "cpu", context)), [own for _, own in context.kept]


@pytest.mark.parametrize("method", ["imbsam", "fact"])
def test_a_resumed_training_goes_on_from_the_scale_that_it_had_reached(monkeypatch, method):
    monkeypatch.setattr(loop, "FIRST_SCALE", 2.0**19)  # so that the first steps overflow
    job = brief_job(method, {"batch_size": 8}).model_copy(update={"keep_weights": True})
    job = job.first_stage() if method == "fact" else job
    whole, kept = run(monkeypatch, HALF, job)
    assert safetensors.torch.load(kept[0])["from0.scaler.scale"] < 2.0**19
    assert run(monkeypatch, HALF, job, kept[0])[0] == whole


@pytest.mark.parametrize(("first", "then"), [(HALF, CPU), (CPU, HALF)])
def test_a_checkpoint_resumes_on_a_device_with_another_precision(monkeypatch, first, then):
    job = brief_job("joint")
    checkpoint = run(monkeypatch, first, job)[1][0]
    assert len(run(monkeypatch, then, job, checkpoint)[1]) == 1
