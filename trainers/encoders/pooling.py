"""What heads read of a backbone: its blocks' pooled outputs, for each view of the image."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from spaces.heads import HeadSettings
from trainers.encoders.backbones import Backbone
from trainers.engine.hardware import Hardware

MIRRORED = "the mirrored image, at inference"
TURNED = "the image upside down, at inference"


@dataclass(frozen=True)
class Pooling:
    """Which of a backbone's pooled outputs a head gets, and of how many views."""

    width: int  # how many numbers of the joined blocks, counted from the last
    views: int  # 2 with the mirrored image, whose features are averaged with the image's
    patches: bool = False  # the blocks are the backbone's `pooled_patches`
    grid_width: int = 0  # how many numbers of its `pooled_grid` come before the blocks
    turns: int = 1  # 2 with the image upside down, whose features stand beside the image's

    @classmethod
    def of(cls, heads: Iterable[object], backbone: Backbone, may_flip: bool) -> Self:
        """Return the smallest pooling that serves all of these heads' settings."""
        asked = [head for head in heads if isinstance(head, HeadSettings)]
        blocks = {head.blocks for head in asked}
        views = 2 if may_flip and any(head.mirror for head in asked) else 1
        turns = 2 if any(head.turned for head in asked) else 1
        if "patches" in blocks:
            assert blocks <= {"patches", "last"}  # no list of candidates has the others too
            return cls(2 * backbone.width, views, patches=True, turns=turns)
        width = backbone.pooled_width if "two-stages" in blocks else backbone.width
        grid_width = backbone.grid_width if "grid" in blocks else 0
        return cls(width, views, grid_width=grid_width, turns=turns)

    def describe(self) -> list[str]:
        """Name the views that it reads beside the image."""
        return [name for name, count in ((MIRRORED, self.views), (TURNED, self.turns)) if count > 1]

    def read(self, backbone: Backbone, hardware: Hardware, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return unit-length blocks as [image, turn, view, width], and the plain features."""
        flips = [[(), (3,)], [(2, 3), (2,)]]
        views = [
            hardware.laid_out(images.flip(axes)) if axes else images
            for of_turn in flips[: self.turns]
            for axes in of_turn[: self.views]
        ]
        with hardware.autocast():
            pooled = [self._pool(backbone, view) for view in views]
        joined = [
            torch.cat([*_units(grid), torch.cat(_units(blocks), dim=1)[:, -self.width :]], dim=1)
            for grid, blocks in pooled
        ]
        stacked = torch.stack(joined, dim=1).unflatten(1, (self.turns, self.views))
        return stacked, pooled[0][1][-1].float()

    def features(self, blocks: Tensor) -> Tensor:
        """Take one head's features out of blocks that may hold more."""
        numbers = slice(self.grid_width) if self.grid_width else slice(-self.width, None)
        return F.normalize(blocks[:, : self.turns, : self.views, numbers].mean(dim=2).flatten(1))

    def encode(self, backbone: Backbone, hardware: Hardware, images: Tensor) -> Tensor:
        return self.features(self.read(backbone, hardware, images)[0])

    def _pool(self, backbone: Backbone, images: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        if self.grid_width:
            return backbone.pooled_grid(images)
        return [], (backbone.pooled_patches if self.patches else backbone.pooled_blocks)(images)


def _units(blocks: list[Tensor]) -> list[Tensor]:
    return [F.normalize(block.float()) for block in blocks]
