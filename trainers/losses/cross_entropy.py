"""An objective is a head and a per-sample loss. Standard joint training's is cross-entropy."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from trainers.engine.batches import Targets


@dataclass(frozen=True)
class LossContext:
    """What a reweighting technique may know about the training that it is part of."""

    counts: Tensor  # training images of each class seen so far, on the device
    all_classes: int  # those still to come included
    epochs: int
    label_smoothing: float = 0.0


class CrossEntropy:
    """u = Wz and ℓ = CE(u, y), all classes alike. A technique overrides what it changes."""

    logit_scale = 1.0  # turns the head's scores into logits

    def __init__(self, session: LossContext) -> None:
        self.session = session
        self.class_weights = torch.ones_like(session.counts)

    def make_head(self, width: int) -> nn.Module:
        return nn.Linear(width, self.session.all_classes, bias=False)

    def begin_epoch(self, epoch: int) -> None:
        """Prepare an epoch. Change tensors in place, so that the step itself stays the same."""

    def losses(self, scores: Tensor, labels: Tensor, targets: Targets) -> Tensor:
        """Return ℓ of each sample for `labels`, which is one of the label sets in `targets`."""
        smoothing = self.session.label_smoothing
        return F.cross_entropy(scores, labels, reduction="none", label_smoothing=smoothing)

    def denominator(self, weights: Tensor) -> Tensor | int:
        return weights.sum()

    def __call__(self, scores: Tensor, targets: Targets) -> Tensor:
        """Return each sample's part of the loss: λ·w(a)·ℓ(a)/Σw(a) + (1 − λ)·w(b)·ℓ(b)/Σw(b)."""

        def shares(labels: Tensor) -> Tensor:
            weights = self.class_weights[labels]
            return weights * self.losses(scores, labels, targets) / self.denominator(weights)

        if targets.mixed_in is None:
            return shares(targets.labels)
        return targets.lam * shares(targets.labels) + (1 - targets.lam) * shares(targets.mixed_in)
