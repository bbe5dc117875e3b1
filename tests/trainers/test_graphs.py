"""The replayed step's bookkeeping, with a stand-in for CUDA. test_cuda.py has the real thing."""

from types import SimpleNamespace

import pytest
import torch

from tests.support.jobs import CPU, STEP_METHODS, joint_training, weights_after_two_epochs
from trainers.encoders.views import Preprocessing
from trainers.engine import graphs
from trainers.engine.hardware import Hardware

pytestmark = pytest.mark.slow


def replaying(monkeypatch, capture):
    monkeypatch.setattr(graphs, "are_wanted", lambda device: True)
    recorder = SimpleNamespace(warm_up=lambda step: step(), capture=capture)
    monkeypatch.setattr(graphs, "CudaRecorder", lambda: recorder)


@pytest.mark.parametrize("method", STEP_METHODS)
def test_replayed_fused_steps_give_the_plain_paths_weights(monkeypatch, method):
    plain, captured = weights_after_two_epochs("cpu", method), []
    replaying(monkeypatch, lambda step: captured.append(step) or step)
    torch.testing.assert_close(weights_after_two_epochs("cpu", method), plain, atol=1e-4, rtol=1e-3)
    assert captured


def test_a_step_that_cannot_be_captured_warns_once_and_runs_eagerly(monkeypatch, caplog):
    def refuse(step):
        raise RuntimeError("operation not permitted when stream is capturing")

    plain = weights_after_two_epochs("cpu", "joint")
    replaying(monkeypatch, refuse)
    for _ in range(2):
        torch.testing.assert_close(
            weights_after_two_epochs("cpu", "joint"), plain, atol=1e-4, rtol=1e-3
        )
    assert caplog.text.count("runs eagerly") == 1


def test_running_out_of_memory_is_not_taken_for_a_step_that_cannot_be_captured(monkeypatch):
    def exhaust(step):
        try:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")
        finally:
            raise RuntimeError("operation failed due to a previous error during capture")

    replaying(monkeypatch, exhaust)
    with pytest.raises(RuntimeError, match="previous error"):
        weights_after_two_epochs("cpu", "joint")


def test_channels_last_gives_the_usual_layouts_weights(monkeypatch):
    ours = weights_after_two_epochs("cpu", "joint-paper")
    monkeypatch.setattr(Hardware, "place", lambda self, model: model)
    standardise = Preprocessing.standardise
    monkeypatch.setattr(
        Preprocessing, "standardise", lambda *given: standardise(*given).contiguous()
    )
    usual = weights_after_two_epochs("cpu", "joint-paper")
    torch.testing.assert_close(ours, usual, atol=1e-3, rtol=1e-2, check_stride=False)


def test_a_step_that_is_not_captured_says_why(monkeypatch):
    replaying(monkeypatch, None)
    monkeypatch.setattr(graphs, "warn_of_eager_steps", (causes := []).append)
    joint_training(CPU, params={"solver": "muon", "resizing": 0.7}).set_up(0)
    assert causes == ["its solver is not sgd, resizing is on"]
