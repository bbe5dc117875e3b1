"""Solvers turn gradients into updates: Nesterov SGD, AdamW and Muon."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from spaces.shared import SharedSettings

MOMENTUM, KERNEL_MOMENTUM = 0.9, 0.6
NEWTON_SCHULZ_STEPS = 4
NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)


def new_optimizer(
    groups: Iterable[Any], settings: SharedSettings, fused_on: torch.device | None = None
) -> torch.optim.Optimizer:
    """Build the settings' solver for weights, or for groups of them. Only SGD can be fused."""
    if settings.solver == "muon":
        return Muon(groups, settings)
    if settings.solver == "adamw":
        return torch.optim.AdamW(
            groups, settings.adamw_lr, weight_decay=settings.adamw_decay, foreach=True
        )
    return torch.optim.SGD(
        groups,
        lr=torch.tensor(settings.lr, device=fused_on) if fused_on else settings.lr,
        momentum=MOMENTUM,
        nesterov=True,
        weight_decay=settings.weight_decay,
        foreach=not fused_on,
        fused=bool(fused_on),
    )


class Muon(torch.optim.Optimizer):
    """Jordan et al., 2024, for convolution kernels. All other weights follow Nesterov SGD.

    A kernel is rescaled to norm √outputs and then moves along its orthogonalised momentum.
    The rescaling relies on a BatchNorm after each convolution. `torch.optim.Muon` lacks it.
    """

    def __init__(self, groups: Iterable[Any], settings: SharedSettings) -> None:
        plain = {"lr": settings.lr, "momentum": MOMENTUM, "weight_decay": settings.weight_decay}
        super().__init__(groups, plain | {"are_kernels": False})
        kernels = []
        for group in self.param_groups:
            kernels += [weight for weight in group["params"] if weight.dim() == 4]
            group["params"] = [weight for weight in group["params"] if weight.dim() != 4]
        rates = {"lr": settings.muon_lr, "momentum": KERNEL_MOMENTUM, "weight_decay": 0.0}
        self.add_param_group({"params": kernels, "are_kernels": True, **rates})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            weights = [weight for weight in group["params"] if weight.grad is not None]
            if not weights:
                continue
            updates = self._nesterov(weights, group["momentum"], group["weight_decay"])
            if group["are_kernels"]:
                updates = [orthogonalised(u.flatten(1)).reshape(u.shape) for u in updates]
                for kernel in weights:
                    kernel.mul_(math.sqrt(len(kernel)) / kernel.norm())
            torch._foreach_add_(weights, updates, alpha=-group["lr"])

    def _nesterov(self, weights: list[Any], momentum: float, decay: float) -> list[Tensor]:
        for weight in weights:
            if not self.state[weight]:
                self.state[weight]["momentum_buffer"] = torch.zeros_like(weight)
        buffers = [self.state[weight]["momentum_buffer"] for weight in weights]
        gradients = torch._foreach_add([weight.grad for weight in weights], weights, alpha=decay)
        torch._foreach_mul_(buffers, momentum)
        torch._foreach_add_(buffers, gradients)
        return list(torch._foreach_add(gradients, buffers, alpha=momentum))


def orthogonalised(matrix: Tensor) -> Tensor:
    """Bring all singular values near 1, by Newton–Schulz iteration."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    linear, cubic, quintic = NEWTON_SCHULZ
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = matrix @ matrix.T
        matrix = linear * matrix + (cubic * gram + quintic * gram @ gram) @ matrix
    return matrix
