"""YourSelf's vision transformer (Dosovitskiy et al., ICLR 2021), pre-norm with a class token."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.ops import StochasticDepth

STOCHASTIC_DEPTH = 0.1


class TransformerBlock(nn.Module):
    def __init__(self, width: int, heads: int, drop: float) -> None:
        super().__init__()
        self.heads, self.drop = heads, StochasticDepth(drop, "row")
        self.qkv = nn.Sequential(nn.LayerNorm(width, eps=1e-6), nn.Linear(width, 3 * width))
        self.output = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width, eps=1e-6),
            nn.Linear(width, 4 * width),
            nn.GELU(),
            nn.Linear(4 * width, width),
        )

    def forward(self, tokens: Tensor) -> Tensor:
        count, width = tokens.shape[1:]
        qkv = (
            self.qkv(tokens)
            .reshape(-1, count, 3, self.heads, width // self.heads)
            .permute(2, 0, 3, 1, 4)
        )
        attended = F.scaled_dot_product_attention(qkv[0], qkv[1], qkv[2]).transpose(1, 2).flatten(2)
        tokens = tokens + self.drop(self.output(attended))
        result: Tensor = tokens + self.drop(self.mlp(tokens))
        return result


class VisionTransformer(nn.Module):
    def __init__(self, shape: Sequence[int], is_small: bool) -> None:
        super().__init__()
        side = math.sqrt(shape[0] * shape[1])
        # The published patches are 3, 8 and 16 pixels for sides of 32, 84 and 224.
        patch = max(2, round(side / 6.4)) if is_small else min(16, max(1, round(side / 10.5)))
        self.patch = min(patch, *shape)
        self.width, depth, heads = (64, 5, 4) if is_small else (256, 12, 8)
        self.embed = nn.Conv2d(3, self.width, self.patch, self.patch)
        tokens = 1 + (shape[0] // self.patch) * (shape[1] // self.patch)
        self.class_token = nn.Parameter(0.02 * torch.randn(1, 1, self.width))
        self.positions = nn.Parameter(0.02 * torch.randn(1, tokens, self.width))
        drops = (STOCHASTIC_DEPTH * block / (depth - 1) for block in range(depth))
        self.blocks = nn.ModuleList(TransformerBlock(self.width, heads, drop) for drop in drops)
        self.norm = nn.LayerNorm(self.width, eps=1e-6)
        for layer in self.modules():
            if isinstance(layer, nn.Linear):
                nn.init.trunc_normal_(layer.weight, std=0.02)
                nn.init.zeros_(layer.bias)

    def class_tokens(self, images: Tensor) -> Tensor:
        """Return [image, block, d]: the normalised class token after each block."""
        patches = self.embed(images).flatten(2).transpose(1, 2)
        first = self.class_token.expand(images.shape[0], -1, -1)
        tokens, after = torch.cat([first, patches], dim=1) + self.positions, []
        for block in self.blocks:
            tokens = block(tokens)
            after.append(tokens[:, 0])
        normalised: Tensor = self.norm(torch.stack(after, dim=1))
        return normalised

    def forward(self, images: Tensor) -> Tensor:
        return self.class_tokens(images)[:, -1]
