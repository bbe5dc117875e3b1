"""Inputs and checks in float64, for comparisons with reference numbers."""

import torch

from trainers.engine.batches import Targets
from trainers.losses.cross_entropy import LossContext


def exact(values, grad=False):
    return torch.tensor(values, dtype=torch.float64, requires_grad=grad)


def session(counts, epochs=10):
    return LossContext(exact(counts), len(counts), epochs)


def mixed_targets(inputs):
    mixed_in = inputs["labels_b"] and torch.tensor(inputs["labels_b"])
    return Targets(torch.tensor(inputs["labels"]), mixed_in, inputs["lam"])


def assert_close(actual, expected):
    torch.testing.assert_close(actual, exact(expected), atol=1e-6, rtol=1e-6)
