"""A model with what only its training needs: rows for turned classes, and a contrastive term."""

from typing import Any

import torch
from torch import Tensor, nn

from spaces.shared import SharedSettings
from trainers.engine.batches import Targets
from trainers.losses.contrast import contrastive_shares
from trainers.losses.cross_entropy import CrossEntropy


class WithAdditions(nn.Module):
    """`model` has `features`, and `logits_of` for features that have passed the projector."""

    def __init__(self, model: Any, projector: nn.Module, turned_head: nn.Module | None) -> None:
        super().__init__()
        self.model, self.projector, self.turned_head = model, projector, turned_head

    def forward(self, images: Tensor) -> Tensor:
        """Return the scores. In training, the projected features follow them in the same row.

        So a step treats both as one output, and float16's loss scale reaches both.
        """
        projected = self.projector(self.model.features(images))
        scores: Tensor = self.model.logits_of(projected)
        if not self.training:
            return scores
        if self.turned_head is not None:
            turned = self.turned_head(projected)[:, : scores.shape[1]]
            scores = torch.stack([scores, turned], dim=2).flatten(1)
        return torch.cat([scores, projected], dim=1)


def shares_of_loss(
    objective: CrossEntropy, settings: SharedSettings, outputs: Tensor, targets: Targets
) -> Tensor:
    """Return each sample's part of the loss, from the outputs of `WithAdditions`."""
    classes = len(objective.session.counts)
    shares = objective(outputs[:, :classes], targets)
    if settings.contrast:
        shares = shares + settings.contrast * contrastive_shares(outputs[:, classes:], targets)
    return shares
