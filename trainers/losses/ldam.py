"""Cao et al., "Learning Imbalanced Datasets with Label-Distribution-Aware Margin Loss",
NeurIPS 2019.

u_c = cos(z, W_c),  Δ_c = max_margin·(min n / n_c)^¼,  ℓ(y) = CE(scale·(u − Δ_y·onehot(y)), y).
Deferred reweighting (DRW) adds class-balanced weights for the last epochs.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from spaces.reweighting import LdamSettings
from trainers.engine.batches import Targets
from trainers.losses.class_balanced import class_balanced_weights
from trainers.losses.cross_entropy import CrossEntropy, LossContext


class CosineHead(nn.Module):
    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(F.normalize(torch.empty(classes, width).uniform_(-1, 1)))

    def forward(self, features: Tensor) -> Tensor:
        return F.linear(F.normalize(features), F.normalize(self.weight))


class Ldam(CrossEntropy):
    def __init__(self, settings: LdamSettings, session: LossContext) -> None:
        super().__init__(session)
        self.logit_scale = settings.scale
        self.margins = settings.max_margin * (session.counts.min() / session.counts) ** 0.25
        self.margin_by_label = torch.diag(self.margins)
        self.deferred_weights = class_balanced_weights(session.counts, settings.drw_beta)
        # Rounded first, because 0.57 × 100 is 56.999… in binary.
        start = math.floor(round(settings.drw_start * session.epochs, 6))
        self.reweight_from = start if settings.drw else math.inf

    def make_head(self, width: int) -> nn.Module:
        return CosineHead(width, self.session.all_classes)

    def begin_epoch(self, epoch: int) -> None:
        if epoch >= self.reweight_from:
            self.class_weights.copy_(self.deferred_weights)

    def losses(self, scores: Tensor, labels: Tensor, targets: Targets) -> Tensor:
        logits = self.logit_scale * (scores - self.margin_by_label[labels])
        return super().losses(logits, labels, targets)
