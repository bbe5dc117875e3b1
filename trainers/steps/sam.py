"""Foret et al., "Sharpness-Aware Minimization", ICLR 2021. Here as a control for ImbSAM.

ε = ρ·∇L(θ)/‖∇L(θ)‖,  g = ∇L(θ + ε).
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from spaces.optimizer import ImbSamSettings, SamSettings
from trainers.engine.batches import Batch
from trainers.steps.step import Objective, plain_step


def gradients_of(loss: Tensor, model: nn.Module, retain_graph: bool = False) -> Sequence[Tensor]:
    """Return the gradient of each trained weight, which is zero if the loss does not use it."""
    return torch.autograd.grad(
        loss, _trained(model), retain_graph=retain_graph, materialize_grads=True
    )


def _trained(model: nn.Module) -> list[Tensor]:
    return [weight for weight in model.parameters() if weight.requires_grad]


@contextmanager
def perturbed(
    model: nn.Module, gradients: Sequence[Tensor], settings: SamSettings | ImbSamSettings
) -> Iterator[None]:
    """Move ρ along the gradients, then restore θ from a copy, since subtracting ε would round."""
    weights = _trained(model)
    kept = [*weights, *model.buffers()] if settings.bn_second_pass == "freeze" else weights
    with torch.no_grad():
        saved = [tensor.clone() for tensor in kept]
        scale = settings.rho / (nn.utils.get_total_norm(gradients) + 1e-16)
        moves = torch._foreach_mul(list(gradients), scale)
        # After an overflow in float16, NaN weights would ruin BatchNorm's statistics for good.
        torch._foreach_add_(weights, [move.nan_to_num_(0.0) for move in moves])
    yield
    with torch.no_grad():
        for tensor, original in zip(kept, saved, strict=True):
            tensor.copy_(original)


class Sam:
    def __init__(self, settings: SamSettings, base_classes: int) -> None:
        self.settings = settings

    def __call__(self, model: nn.Module, objective: Objective, batch: Batch) -> Tensor:
        loss = objective(model(batch.images), batch.targets).sum()
        with perturbed(model, gradients_of(loss, model), self.settings):
            plain_step(model, objective, batch)
        return loss.detach()
