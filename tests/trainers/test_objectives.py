from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F

from spaces.reweighting import (
    BalancedSoftmaxSettings,
    ClassBalancedSettings,
    EtfSettings,
    LdamSettings,
)
from tests.support import reference
from tests.support.tensors import assert_close, exact, mixed_targets, session
from trainers.engine.batches import Targets
from trainers.losses.balanced_softmax import BalancedSoftmax
from trainers.losses.class_balanced import ClassBalanced
from trainers.losses.cross_entropy import CrossEntropy
from trainers.losses.etf import Etf, EtfHead
from trainers.losses.ldam import Ldam


def plain_targets(inputs):
    return Targets(torch.tensor(inputs["labels"]))


@reference("balanced_softmax")
def test_balanced_softmax_matches_its_authors_code(inputs, outputs):
    logits = exact(inputs["logits"], grad=True)
    objective = BalancedSoftmax(BalancedSoftmaxSettings(), session(inputs["class_counts"]))
    shares = objective(logits, plain_targets(inputs))
    shares.sum().backward()
    assert_close(shares * len(shares), outputs["per_sample"])
    assert_close(shares.sum(), outputs["loss"])
    assert_close(logits.grad, outputs["grad_logits"])


def test_tau_scales_the_prior():
    halved = BalancedSoftmax(BalancedSoftmaxSettings(tau=0.5), session([81, 1]))
    loss = halved(exact([[0, 0]]), Targets(torch.tensor([1]))).sum()
    assert_close(loss.exp(), 10)


@reference("ldam")
def test_ldam_matches_its_authors_code(inputs, outputs):
    beta = inputs["drw_beta"]
    settings = LdamSettings(
        max_margin=inputs["max_margin"], scale=inputs["scale"], drw=bool(beta), drw_beta=beta or 0
    )
    objective = Ldam(settings, session(inputs["class_counts"]))
    objective.begin_epoch(9)
    cosines = exact(inputs["cosines"], grad=True)
    loss = objective(cosines, plain_targets(inputs)).sum()
    loss.backward()
    assert_close(objective.margins, outputs["margins"])
    assert_close(objective.class_weights, outputs["class_weights"] or [1] * 6)
    assert_close(loss, outputs["loss"])
    assert_close(cosines.grad, outputs["grad_cosines"])


@pytest.mark.parametrize(
    ("start", "epochs", "first"), [(0.8, 200, 160), (0.57, 100, 57), (0.9, 5, 4)]
)
def test_deferred_reweighting_starts_at_its_share_of_the_epochs(start, epochs, first):
    objective = Ldam(LdamSettings(drw_start=start), session([500, 5], epochs))
    objective.begin_epoch(first - 1)
    assert objective.class_weights.tolist() == [1, 1]
    objective.begin_epoch(first)
    assert objective.class_weights[1] / objective.class_weights[0] == pytest.approx(97.6, abs=0.1)


def test_ldams_head_gives_cosines():
    head = Ldam(LdamSettings(), session([5, 5, 5])).make_head(8)
    assert head(7 * head.weight).diagonal().tolist() == pytest.approx([1, 1, 1])


@reference("class_balanced_weights")
def test_class_balanced_weights_match_their_authors_code(inputs, outputs):
    settings = ClassBalancedSettings(beta=inputs["beta"])
    objective = ClassBalanced(settings, session(inputs["class_counts"]))
    assert_close(objective.class_weights, outputs["class_weights"])


@reference("inverse_frequency_loss")
def test_the_default_class_balanced_loss_matches_the_benchmark(inputs, outputs):
    objective = ClassBalanced(ClassBalancedSettings(), session(inputs["class_counts"]))
    logits = exact(inputs["logits"])
    assert_close(objective.class_weights / 6, outputs["class_weights_sum_1"])
    assert_close(objective(logits, plain_targets(inputs)).sum(), outputs["loss"])
    assert_close(objective(logits, mixed_targets(inputs)).sum(), outputs["mixed_loss"])


def test_batch_mean_divides_by_the_batch_size():
    objective = ClassBalanced(ClassBalancedSettings(reduction="batch_mean"), session([3, 1]))
    loss = objective(exact([[0, 0], [0, 0]]), Targets(torch.tensor([0, 0]))).sum()
    assert_close(loss, 0.5 * 0.69314718)


def test_standard_training_minimises_mean_cross_entropy():
    logits, labels = exact([[1, 2, 0], [0.5, -1, 3]]), torch.tensor([0, 2])
    loss = CrossEntropy(session([500, 500, 5]))(logits, Targets(labels)).sum()
    torch.testing.assert_close(loss, F.cross_entropy(logits, labels))


@reference("dot_regression")
def test_dot_regression_matches_its_authors_code(inputs, outputs):
    objective = Etf(EtfSettings(batch_lengths=inputs["batch_lengths"]), session([1] * 6))
    head = objective.make_head(len(inputs["frame"]))
    head.frame, head.norm = exact(inputs["frame"]), torch.nn.Identity()
    features = exact(inputs["features"], grad=True)
    loss = objective(head(features), mixed_targets(inputs)).sum()
    loss.backward()
    assert_close(objective.class_lengths(torch.tensor(inputs["labels"])), outputs["class_lengths"])
    assert_close(loss, outputs["loss"])
    assert_close(features.grad, outputs["grad_features"])


@pytest.mark.parametrize("width", [128, 100, 64])
def test_the_etf_is_equiangular_and_fixed_whatever_the_feature_width(width):
    head = EtfHead(width, 100, bn_affine=False)
    expected = torch.full((100, 100), -1 / 99).fill_diagonal_(1)
    torch.testing.assert_close(head.frame.T @ head.frame, expected)
    assert head(torch.randn(4, width)).shape == (4, 100)
    assert "frame" in head.state_dict()
    assert sum(p.numel() for p in head.parameters()) == (6400 if width == 64 else 0)


@pytest.mark.parametrize(("smooth_to", "favours_rare"), [("prior", False), ("uniform", True)])
def test_smoothing_to_the_prior_pulls_towards_equal_logits(smooth_to, favours_rare):
    only_smoothing = replace(session([300, 5]), label_smoothing=1.0)
    objective = BalancedSoftmax(BalancedSoftmaxSettings(smooth_to=smooth_to), only_smoothing)
    logits = exact([[0, 0]], grad=True)
    objective(logits, Targets(torch.tensor([0]))).sum().backward()
    assert logits.grad[0, 1].item() == pytest.approx(
        (5 / 305 - 0.5) if favours_rare else 0, abs=1e-6
    )
