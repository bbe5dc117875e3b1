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

    @classmethod
    def of(cls, heads: Iterable[object], backbone: Backbone, may_flip: bool) -> Self:
        """Return the smallest pooling that serves all of these heads' settings."""
        asked = [head for head in heads if isinstance(head, HeadSettings)]
        is_wide = any(head.blocks == "two-stages" for head in asked)
        return cls(
            backbone.pooled_width if is_wide else backbone.width,
            2 if may_flip and any(head.mirror for head in asked) else 1,
        )

    def read(self, backbone: Backbone, hardware: Hardware, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return the blocks, each at length 1, as [image, view, width], and the plain features."""
        views = [images, hardware.laid_out(images.flip(3))] if self.views > 1 else [images]
        with hardware.autocast():
            pooled = [backbone.pooled_blocks(view) for view in views]
        joined = [torch.cat([F.normalize(b.float()) for b in view], dim=1) for view in pooled]
        return torch.stack(joined, dim=1)[..., -self.width :], pooled[0][-1].float()

    def features(self, blocks: Tensor) -> Tensor:
        """Take this pooling's features out of blocks that may hold more."""
        return F.normalize(blocks[:, : self.views, -self.width :].mean(dim=1))
