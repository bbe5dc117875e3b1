"""Khosla et al., "Supervised Contrastive Learning", NeurIPS 2020, among the images of one batch.

ℓ(i) is the mean, over the other images p of i's class, of −log softmax_p(cos(z_i, z_·)/T).
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from trainers.engine.batches import Targets

TEMPERATURE = 0.1


def contrastive_shares(projected: Tensor, targets: Targets) -> Tensor:
    """Return each sample's part of the term. A mixed batch has none: its images show two labels."""
    if targets.mixed_in is not None:
        return projected.new_zeros(len(projected))
    units = F.normalize(projected - projected.mean(dim=0))
    is_itself = torch.eye(len(units), dtype=torch.bool, device=units.device)
    similarities = (units @ units.T / TEMPERATURE).masked_fill(is_itself, -1e4)
    is_positive = (targets.labels[:, None] == targets.labels) & ~is_itself
    losses = -(similarities.log_softmax(dim=1) * is_positive).sum(dim=1)
    return losses / is_positive.sum(dim=1).clamp(min=1) / len(units)
