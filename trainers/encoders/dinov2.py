"""Oquab et al., "DINOv2", TMLR 2024, as transformers computes it, for a saved model alone.

Importing transformers and loading through it would take most of a short command's time. Tensors
are named as in the published files.
"""

import math
from types import SimpleNamespace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

ASSUMED = {"model_type": "dinov2", "hidden_act": "gelu", "num_channels": 3, "qkv_bias": True}
ASSUMED |= {"use_swiglu_ffn": False}
WHOLE_NUMBERS = ["hidden_size", "num_hidden_layers", "num_attention_heads", "mlp_ratio"]
WHOLE_NUMBERS += ["image_size", "patch_size"]


def is_plain_dinov2(config: dict[str, Any]) -> bool:
    """Return whether this configuration of transformers spells out just what `Dinov2` builds."""
    return (
        all(config.get(key) == value for key, value in ASSUMED.items())
        and all(isinstance(config.get(key), int) for key in WHOLE_NUMBERS)
        and "layer_norm_eps" in config
        and "head_dim" not in config
        and config.get("use_mask_token", True)
    )


class Dinov2(nn.Module):
    """It has no dropout, so it is not for training."""

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        layers = nn.Sequential(*(_Layer(config) for _ in range(config["num_hidden_layers"])))
        self.embeddings, self.encoder = _Embeddings(config), nn.ModuleDict({"layer": layers})
        self.layernorm = nn.LayerNorm(config["hidden_size"], config["layer_norm_eps"])

    def forward(self, pixel_values: Tensor) -> SimpleNamespace:
        hidden = self.layernorm(self.encoder["layer"](self.embeddings(pixel_values)))
        return SimpleNamespace(last_hidden_state=hidden, pooler_output=hidden[:, 0])


class _Embeddings(nn.Module):
    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        width, patch = config["hidden_size"], config["patch_size"]
        positions = 1 + (config["image_size"] // patch) ** 2
        self.cls_token = nn.Parameter(torch.empty(1, 1, width))
        self.mask_token = nn.Parameter(torch.empty(1, width))  # unused, but published
        self.position_embeddings = nn.Parameter(torch.empty(1, positions, width))
        self.patch_embeddings = nn.ModuleDict({"projection": nn.Conv2d(3, width, patch, patch)})

    def forward(self, images: Tensor) -> Tensor:
        patches = self.patch_embeddings["projection"](images)
        tokens = [self.cls_token.expand(images.shape[0], -1, -1), patches.flatten(2).mT]
        of_class, grid = self.position_embeddings[:, :1], self.position_embeddings[:, 1:]
        grid = grid.mT.unflatten(2, (math.isqrt(grid.shape[1]), -1))
        grid = F.interpolate(grid, patches.shape[2:], mode="bicubic")
        return torch.cat(tokens, dim=1) + torch.cat([of_class, grid.flatten(2).mT], dim=1)


class _Layer(nn.Module):
    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        width, wider = config["hidden_size"], config["hidden_size"] * config["mlp_ratio"]
        self.heads = config["num_attention_heads"]
        self.norm1, self.norm2 = (nn.LayerNorm(width, config["layer_norm_eps"]) for _ in range(2))
        inputs = nn.ModuleDict({n: _linear(width, width) for n in ("query", "key", "value")})
        output = nn.ModuleDict({"dense": _linear(width, width)})
        self.attention: Any = nn.ModuleDict({"attention": inputs, "output": output})
        self.mlp = nn.ModuleDict({"fc1": _linear(width, wider), "fc2": _linear(wider, width)})
        self.layer_scale1 = nn.ParameterDict({"lambda1": torch.empty(width)})
        self.layer_scale2 = nn.ParameterDict({"lambda1": torch.empty(width)})

    def forward(self, hidden: Tensor) -> Tensor:
        hidden = hidden + self.layer_scale1["lambda1"] * self._attend(self.norm1(hidden))
        update = self.mlp["fc2"](F.gelu(self.mlp["fc1"](self.norm2(hidden))))
        output: Tensor = hidden + self.layer_scale2["lambda1"] * update
        return output

    def _attend(self, hidden: Tensor) -> Any:
        query, key, value = (
            project(hidden).unflatten(2, (self.heads, -1)).transpose(1, 2)
            for project in self.attention.attention.values()
        )
        attended = F.scaled_dot_product_attention(query, key, value)
        return self.attention.output.dense(attended.transpose(1, 2).flatten(2))


def _linear(incoming: int, outgoing: int) -> nn.Linear:
    """Draw no weights, since the file's follow."""
    layer = nn.Linear(1, outgoing)
    layer.in_features, layer.weight = incoming, nn.Parameter(torch.empty(outgoing, incoming))
    return layer
