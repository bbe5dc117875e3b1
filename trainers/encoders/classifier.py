"""A backbone with a trained classifier, as joint training has it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from trainers.encoders.backbones import Backbone
from trainers.engine.hardware import Hardware


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the CPU for this block. Weights are drawn there, so every device starts alike."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def new_projector(width: int, hidden: int) -> nn.Module:
    """Build layers that take on the fit to the trained classes, so that features stay general."""
    if not hidden:
        return nn.Identity()
    return nn.Sequential(
        nn.Linear(width, hidden, bias=False),
        nn.BatchNorm1d(hidden),
        nn.ReLU(),
        nn.Linear(hidden, width, bias=False),
    )


class Classifier(nn.Module):
    """Scores for the classes seen so far. The head has a row for every class, seen or not."""

    def __init__(
        self,
        make_backbone: Callable[[], Backbone],
        make_head: Callable[[int], nn.Module],
        seen_classes: int,
        seed: int,
        hardware: Hardware,
        projector: int = 0,
    ) -> None:
        super().__init__()
        with seeded(seed):
            self.backbone = make_backbone()
            self.head = make_head(self.backbone.width)
            self.projector = new_projector(self.backbone.width, projector)
        self.seen_classes = seen_classes
        self.hardware = hardware
        hardware.place(self)

    def features(self, images: Tensor) -> Tensor:
        return self.hardware.run(self.backbone, images)

    def logits_of(self, projected: Tensor) -> Tensor:
        scores: Tensor = self.head(projected)
        return scores[:, : self.seen_classes]

    def classify(self, features: Tensor) -> Tensor:
        return self.logits_of(self.projector(features))

    def forward(self, images: Tensor) -> Tensor:
        return self.classify(self.features(images))
