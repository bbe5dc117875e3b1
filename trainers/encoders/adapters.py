"""Hu et al., "LoRA", ICLR 2022: a trained low-rank term BA beside each fixed weight matrix."""

from typing import Any

import torch
from torch import Tensor, nn

RANK, SCALE = 8, 2.0


class Adapter(nn.Module):
    """Stands in for a layer, also where its network reads its weight or its other attributes.

    Tensors are named as peft names them.
    """

    def __init__(self, layer: nn.Linear | nn.Conv2d) -> None:
        super().__init__()
        down: nn.Module
        up: nn.Linear | nn.Conv2d
        if isinstance(layer, nn.Linear):
            down = nn.Linear(layer.in_features, RANK, bias=False)
            up = nn.Linear(RANK, layer.out_features, bias=False)
        else:
            geometry = ("kernel_size", "stride", "padding", "dilation", "padding_mode")
            alike = {name: getattr(layer, name) for name in geometry}
            down = nn.Conv2d(layer.in_channels, RANK, bias=False, **alike)
            up = nn.Conv2d(RANK, layer.out_channels, 1, bias=False)
        nn.init.zeros_(up.weight)
        self.base_layer = layer
        self.lora_A: Any = nn.ModuleDict({"default": down})
        self.lora_B: Any = nn.ModuleDict({"default": up})

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            return getattr(super().__getattr__("base_layer"), name)

    @property
    def weight(self) -> Tensor:
        down, up = self.lora_A.default.weight, self.lora_B.default.weight
        fixed = self.base_layer.weight
        adapted: Tensor = fixed + SCALE * (up.flatten(1) @ down.flatten(1)).view_as(fixed)
        return adapted

    def forward(self, given: Tensor) -> Any:
        if type(self.base_layer) in (nn.Linear, nn.Conv2d):  # cheaper: W needs no gradient
            return self.base_layer(given) + SCALE * self.lora_B.default(self.lora_A.default(given))
        # A subclass may pad its input, or standardise its weight.
        return torch.func.functional_call(self.base_layer, {"weight": self.weight}, (given,))


def add_adapters(network: nn.Module) -> None:
    """Fix every weight, and adapt each linear layer and ungrouped convolution."""
    network.requires_grad_(False)
    for name, layer in list(network.named_modules()):
        if type(layer) is nn.Linear or (isinstance(layer, nn.Conv2d) and layer.groups == 1):
            network.set_submodule(name, Adapter(layer))
