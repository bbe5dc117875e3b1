import math
from itertools import islice

import pytest
import torch
from torch import nn

from spaces.recipe import Recipe
from spaces.shared import SharedSettings
from tests.support.jobs import CPU, digits, joint_training, make_job
from trainers.engine.hardware import Hardware
from trainers.engine.solvers import new_optimizer, orthogonalised
from trainers.run.conformance import RecordingContext, timeless, tiny_digits


@pytest.mark.parametrize("shape", [(8, 40), (40, 8)])
def test_orthogonalising_keeps_the_singular_vectors_and_evens_out_their_values(shape):
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    matrix = left @ torch.diag(torch.linspace(1, 20, 8)) @ right
    values = left.T @ orthogonalised(matrix) @ right.T
    torch.testing.assert_close(values, torch.diag(values.diag()), atol=1e-4, rtol=0)
    assert 0.6 < values.diag().min() < values.diag().max() < 1.25


def test_muon_follows_its_formula_on_kernels_and_sgd_on_the_rest():
    torch.manual_seed(0)
    kernel, bias = nn.Parameter(torch.randn(4, 3, 3, 3)), nn.Parameter(torch.randn(4))
    twin, expected, momentum = nn.Parameter(bias.detach().clone()), kernel.detach().clone(), 0
    muon = new_optimizer([kernel, bias], SharedSettings(solver="muon", muon_lr=0.2))
    sgd = new_optimizer([twin], SharedSettings())
    for _ in range(3):
        kernel.grad, bias.grad = torch.randn_like(kernel), torch.randn_like(bias)
        twin.grad, momentum = bias.grad.clone(), 0.6 * momentum + kernel.grad
        direction = orthogonalised((kernel.grad + 0.6 * momentum).flatten(1)).view_as(kernel)
        expected = 2 * expected / expected.norm() - 0.2 * direction
        muon.step()
        sgd.step()
    torch.testing.assert_close((kernel.data, bias.data), (expected, twin.data))


def rates(**params):
    """The share of the peak rate at each step of two epochs."""
    _, training = joint_training(CPU, params={"batch_size": 256} | params).set_up(2)
    group, peak = training.optimizer.param_groups[-1], training.peak_rates[-1]
    return [group["lr"] / peak for epoch in range(2) for _ in training.steps(epoch)]


def test_sgd_decays_by_epoch_the_others_by_step_and_a_warm_up_scales_either():
    by_epoch = rates()
    count = len(by_epoch)
    assert by_epoch == pytest.approx([1] * (count // 2) + [0.5] * (count // 2))
    by_step = [(1 + math.cos(math.pi * step / count)) / 2 for step in range(count)]
    assert rates(solver="muon") == pytest.approx(by_step)
    rising = [min(1, (step + 1) / (count / 2)) for step in range(count)]
    for solver, plain in {"sgd": by_epoch, "adamw": by_step}.items():
        expected = [a * b for a, b in zip(plain, rising, strict=True)]
        assert rates(solver=solver, warmup=0.5) == pytest.approx(expected)


@pytest.mark.parametrize("method", ["joint", "ldam", "class-balanced", "balanced-softmax", "etf"])
def test_label_smoothing_reaches_every_loss(method):
    def first_loss(smoothing):
        joint = joint_training(CPU, method=method, params={"label_smoothing": smoothing})
        return next(joint.set_up(2)[1].steps(0))

    assert first_loss(0.3) != first_loss(0.0)


@pytest.mark.slow
@pytest.mark.parametrize("solver", ["adamw", "muon"])
@pytest.mark.parametrize("method", ["cmo+ldam+sam", "balanced-batch+etf+imbsam"])
def test_each_solver_learns_with_sharpness_aware_steps(solver, method):
    _, training = joint_training(CPU, method=method, params={"solver": solver}).set_up(2)
    losses = torch.stack([*islice(training.steps(0), 12)])
    assert losses[-3:].mean() < 0.8 * losses[0]


@pytest.mark.slow
@pytest.mark.parametrize("method", ["prototype", "fact", "s3c", "savc"])
def test_every_first_stage_heeds_each_new_setting(method):
    data = tiny_digits()
    context = RecordingContext(data, "cpu")
    stages = [
        make_job(data, method, {"batch_size": 32} | params, epochs=1).first_stage()
        for params in ({}, {"solver": "muon"}, {"warmup": 0.9}, {"label_smoothing": 0.2})
    ]
    assert len({timeless(context.run(stage)).artifact for stage in stages}) == len(stages)


def test_an_idle_rate_changes_no_job():
    assert Recipe.parse("joint", {"muon_lr": 0.2, "adamw_lr": 0.1}) == Recipe.parse("joint", {})
    assert make_job(digits(), params={"solver": "muon", "muon_lr": 0.2}).params["muon_lr"] == 0.2


@pytest.mark.parametrize("has_it", [True, False])
def test_a_processor_uses_bfloat16_only_if_it_has_it_and_is_asked(monkeypatch, has_it):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: has_it)
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
    chosen = [Hardware.choose("cpu", name).dtype for name in ("float32", "mixed")]
    assert chosen == [torch.float32, torch.bfloat16 if has_it else torch.float32]
