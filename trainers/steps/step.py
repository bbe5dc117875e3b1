"""A step turns a batch into the gradient that the solver then follows."""

from collections.abc import Callable
from typing import Protocol

from torch import Tensor, nn

from trainers.engine.batches import Batch, Targets

Objective = Callable[[Tensor, Targets], Tensor]  # → each sample's part of the loss


class Step(Protocol):
    def __call__(self, model: nn.Module, objective: Objective, batch: Batch) -> Tensor:
        """Leave the gradient in the model's parameters and return the detached batch loss."""


def plain_step(model: nn.Module, objective: Objective, batch: Batch) -> Tensor:
    loss = objective(model(batch.images), batch.targets).sum()
    loss.backward()
    return loss.detach()
