"""Loss scaling, without which small gradients round to zero in float16."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.amp.grad_scaler import GradScaler

# A step that overflows is skipped. From torch's 2¹⁶, a short training would lose its first ones.
FIRST_SCALE = 2.0**10


def new_scaler(device: torch.device, enabled: bool) -> GradScaler:
    return GradScaler(device.type, init_scale=FIRST_SCALE, enabled=enabled)


@contextmanager
def scaling_gradients(model: nn.Module, scaler: GradScaler) -> Iterator[None]:
    """Scale whatever flows back into the model's scores, so that a step knows nothing of it."""

    def on_scores(module: nn.Module, inputs: object, scores: Tensor) -> None:
        scores.register_hook(scaler.scale)

    if not scaler.is_enabled():
        yield
        return
    with model.register_forward_hook(on_scores):
        yield
