"""What a model costs to run."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from trainers.encoders.backbones import Backbone
from trainers.heads.head import Head


def count_parameters(model: nn.Module) -> int:
    """Count the trained and pretrained weights, and what a head has fitted in order to score."""
    weights: set[Tensor] = {weight for weight in model.parameters() if weight.requires_grad}
    for backbone in (module for module in model.modules() if isinstance(module, Backbone)):
        weights.update(backbone.parameters())  # its frozen ones too
    for head in (module for module in model.modules() if isinstance(module, Head)):
        weights.update(buffer for name, buffer in head.named_buffers() if name not in head.sums)
    return sum(weight.numel() for weight in weights)


def count_flops(model: nn.Module, shape: Sequence[int]) -> int:
    """Count twice the multiply-accumulates of scoring one image, with all of its views."""
    image = torch.zeros(1, 3, *shape, device=next(model.parameters()).device)
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        model.eval()(image)
    return int(counter.get_total_flops())
