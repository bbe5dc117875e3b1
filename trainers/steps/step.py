"""A step turns a batch into the gradient that the solver then follows."""

from typing import Protocol

from torch import Tensor, nn

from trainers.engine.batches import Batch
from trainers.losses.cross_entropy import CrossEntropy


class Step(Protocol):
    def __call__(self, model: nn.Module, objective: CrossEntropy, batch: Batch) -> Tensor:
        """Leave the gradient in the model's parameters and return the detached batch loss."""


def plain_step(model: nn.Module, objective: CrossEntropy, batch: Batch) -> Tensor:
    loss = objective(model(batch.images), batch.targets).sum()
    loss.backward()
    return loss.detach()
