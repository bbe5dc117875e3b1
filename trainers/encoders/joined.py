"""Several frozen backbones as one. Their features stand side by side, each at the same length."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from spaces.experiment import Channels
from trainers.encoders.backbones import Backbone
from trainers.encoders.finetuning import at_length


class Joined(Backbone):
    """Takes images as its first member does, and standardises them anew for each other one."""

    def __init__(self, members: Sequence[Backbone], channels: Sequence[Channels]) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)
        self.width = self.pooled_width = sum(member.width for member in members)
        means, deviations = torch.tensor(channels)[..., None, None].unbind(dim=1)
        self.scales = nn.Buffer(deviations[0] / deviations, persistent=False)
        self.shifts = nn.Buffer((means[0] - means) / deviations, persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        return side_by_side([member(given) for member, given in self._inputs(images)])

    def pooled_patches(self, images: Tensor) -> list[Tensor]:
        by_member = [member.pooled_patches(given) for member, given in self._inputs(images)]
        return [side_by_side(pooled) for pooled in zip(*by_member, strict=True)]

    def _inputs(self, images: Tensor) -> list[tuple[Any, Tensor]]:
        steps = zip(self.members, self.scales, self.shifts, strict=True)
        return [(member, scale * images + shift) for member, scale, shift in steps]


def side_by_side(features: Sequence[Tensor]) -> Tensor:
    return at_length(torch.cat(list(map(at_length, features)), dim=1))
