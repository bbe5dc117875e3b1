"""What heads read of a backbone: its blocks' pooled outputs, for each view of the image."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Protocol, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from spaces.heads import HeadSettings
from trainers.encoders.backbones import Backbone
from trainers.engine.hardware import Hardware

MIRRORED = "the mirrored image, at inference"
TURNED = "the image upside down, at inference"
ANY_WAY_UP = "the image's quarter turns, at inference"


class Widths(Protocol):
    """How many numbers a backbone gives, for each way of pooling."""

    @property
    def width(self) -> int: ...
    @property
    def pooled_width(self) -> int: ...
    @property
    def grid_width(self) -> int: ...


@dataclass(frozen=True)
class Pooling:
    """Which of a backbone's pooled outputs a head gets, and of how many views."""

    width: int  # how many numbers of the joined blocks, counted from the last
    views: int  # 2 with the mirrored image, whose features are averaged with the image's
    patches: bool = False  # the blocks are the backbone's `pooled_patches`
    grid_width: int = 0  # how many numbers of its `pooled_grid` come before the blocks
    turns: int = 1  # 2 with the image upside down, whose features stand beside the image's
    any_way_up: bool = False  # each view is the mean over its quarter turns

    @classmethod
    def of(cls, heads: Iterable[object], backbone: Widths, may_flip: bool) -> Self:
        """Return the smallest pooling that serves all of these heads' settings."""
        asked = [head for head in heads if isinstance(head, HeadSettings)]
        blocks, viewing = {head.blocks for head in asked}, cls.of_views(asked, may_flip)
        if "patches" in blocks:
            assert blocks <= {"patches", "last"}  # no list of candidates has the others too
            return replace(viewing, width=2 * backbone.width, patches=True)
        width = backbone.pooled_width if "two-stages" in blocks else backbone.width
        grid_width = backbone.grid_width if "grid" in blocks else 0
        return replace(viewing, width=width, grid_width=grid_width)

    @classmethod
    def of_views(cls, heads: Iterable[object], may_flip: bool) -> Self:
        """Return a pooling with these heads' views and no width, which needs no backbone."""
        asked = [head for head in heads if isinstance(head, HeadSettings)]
        views = 2 if may_flip and any(head.mirror for head in asked) else 1
        any_way_up = any(head.any_way_up for head in asked)  # candidates never differ in it
        turns = 2 if any(head.turned for head in asked) and not any_way_up else 1
        return cls(0, views, turns=turns, any_way_up=any_way_up)

    @property
    def quarters(self) -> tuple[int, ...]:
        """Return the turns in which it reads each view."""
        return (0, 1, 2, 3) if self.any_way_up else (0, 2)[: self.turns]

    @property
    def passes(self) -> int:
        """Return how often each image goes through the backbone."""
        return self.views * len(self.quarters)

    def describe(self) -> list[str]:
        """Name the views that it reads beside the image."""
        views = {MIRRORED: self.views > 1, TURNED: self.turns > 1, ANY_WAY_UP: self.any_way_up}
        return [name for name, is_read in views.items() if is_read]

    def read(self, backbone: Backbone, hardware: Hardware, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return unit-length blocks as [image, turn, view, width], and the plain features."""
        upright = [images, images.flip(3)] if self.views > 1 else [images]
        views = [turned(view, turn) for turn in self.quarters for view in upright]
        views[1:] = map(hardware.laid_out, views[1:])  # a frozen backbone's only one is features
        with hardware.autocast():
            pooled = [self._pool(backbone, view) for view in views]
        joined = [
            torch.cat([*_units(grid), torch.cat(_units(blocks), dim=1)[:, -self.width :]], dim=1)
            for grid, blocks in pooled
        ]
        stacked = torch.stack(joined, dim=1).unflatten(1, (len(self.quarters), self.views))
        if self.any_way_up:
            stacked = stacked.mean(dim=1, keepdim=True)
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


def turned(images: Tensor, quarters: int) -> Tensor:
    """Rotate images as `rot90` does, in operations that ONNX has."""
    match quarters % 4:
        case 1:
            images = images.flip(3).transpose(2, 3)
        case 2:
            images = images.flip(2, 3)
        case 3:
            images = images.transpose(2, 3).flip(3)
    return images


def _units(blocks: list[Tensor]) -> list[Tensor]:
    return [F.normalize(block.float()) for block in blocks]
