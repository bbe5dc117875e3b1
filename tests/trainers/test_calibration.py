"""The log loss and its optimum, which are computed a block of scores at a time."""

import tracemalloc

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy.optimize import minimize

from trainers.validation.calibration import fit_scale, log_loss


def draw_scores(images, classes):
    rng = np.random.default_rng(0)
    labels = np.concatenate([np.arange(classes), rng.integers(classes // 2, size=images - classes)])
    scores = rng.standard_normal((images, classes), np.float32)
    scores[np.arange(images), labels] += 2
    return scores, labels, 1 / np.sqrt(np.bincount(labels))


def test_the_scale_and_the_bonus_are_those_that_a_plain_search_finds():
    scores, labels, by_class = draw_scores(1500, 50)
    scores -= by_class
    weights, spread = 1 / np.bincount(labels)[labels], scores.std(axis=1).mean()

    def plain_loss(logits):
        given = torch.tensor(logits, dtype=torch.float64), torch.tensor(labels)
        losses = F.cross_entropy(*given, label_smoothing=1 / 1502, reduction="none")
        return np.average(losses.numpy(), weights=weights)

    def with_prior(point):
        return (
            plain_loss(point[0] * (scores + point[1] * by_class)) + (point[1] / spread) ** 2 / 15000
        )

    assert log_loss(scores, labels) == pytest.approx(plain_loss(scores))
    expected = minimize(with_prior, [1, 0.5], method="Nelder-Mead").x
    assert fit_scale(scores, labels, by_class) == pytest.approx(expected, abs=2e-3)


def test_calibrating_makes_no_copy_of_all_scores():
    scores, labels, by_class = draw_scores(4000, 1000)
    tracemalloc.start()
    fit_scale(scores, labels, by_class)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < scores.nbytes / 4
