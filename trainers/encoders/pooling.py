"""What heads read of a backbone: its blocks' pooled outputs, for the image and its mirror."""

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


@dataclass(frozen=True)
class Pooling:
    """Which of a backbone's pooled outputs a head gets, and of how many views."""

    width: int  # how many numbers of the joined blocks, counted from the last
    views: int  # 2 with the mirrored image
    patches: bool = False  # the blocks are the backbone's `pooled_patches`

    @classmethod
    def of(cls, heads: Iterable[object], backbone: Backbone, may_flip: bool) -> Self:
        """Return the smallest pooling that serves all of these heads' settings."""
        asked = [head for head in heads if isinstance(head, HeadSettings)]
        blocks = {head.blocks for head in asked}
        views = 2 if may_flip and any(head.mirror for head in asked) else 1
        if "patches" in blocks:
            assert "two-stages" not in blocks  # no list of candidates has both
            return cls(2 * backbone.width, views, patches=True)
        return cls(backbone.pooled_width if "two-stages" in blocks else backbone.width, views)

    def read(self, backbone: Backbone, hardware: Hardware, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return the blocks, each at length 1, as [image, view, width], and the plain features."""
        views = [images, hardware.laid_out(images.flip(3))] if self.views > 1 else [images]
        pool = backbone.pooled_patches if self.patches else backbone.pooled_blocks
        with hardware.autocast():
            pooled = [pool(view) for view in views]
        joined = [torch.cat([F.normalize(b.float()) for b in view], dim=1) for view in pooled]
        return torch.stack(joined, dim=1)[..., -self.width :], pooled[0][-1].float()

    def features(self, blocks: Tensor) -> Tensor:
        """Take this pooling's features out of blocks that may hold more."""
        return F.normalize(blocks[:, : self.views, -self.width :].mean(dim=1))

    def encode(self, backbone: Backbone, hardware: Hardware, images: Tensor) -> Tensor:
        return self.features(self.read(backbone, hardware, images)[0])
