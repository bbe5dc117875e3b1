from collections.abc import Callable

import torch
from torch import Tensor, nn

from trainers.hardware import Hardware
from trainers.models.backbones import BACKBONES


class Classifier(nn.Module):
    """Scores for the classes seen so far. The head has a row for every class, seen or not."""

    def __init__(
        self,
        backbone: str,
        make_head: Callable[[int], nn.Module],
        seen_classes: int,
        seed: int,
        hardware: Hardware,
    ) -> None:
        super().__init__()
        # Drawn on the CPU, so a seed gives the same start on every device and in every session.
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            self.backbone = BACKBONES[backbone]()
            self.head = make_head(self.backbone.width)
        self.seen_classes = seen_classes
        self.hardware = hardware
        self.to(hardware.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, images: Tensor) -> Tensor:
        with self.hardware.autocast():
            features = self.backbone(images)
        # Heads stay in float32: bfloat16 is too coarse for cosines and margins.
        scores: Tensor = self.head(features.float())
        return scores[:, : self.seen_classes]
