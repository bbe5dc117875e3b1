"""Yang et al., "Inducing Neural Collapse in Imbalanced Learning", NeurIPS 2022.

The head is a fixed equiangular tight frame M = √(C/(C−1))·P·(I − 11ᵀ/C), with P orthonormal.
With h the batch-normalised feature at length 1, ℓ(y) = ½·r_y²·(M_yᵀh − 1)², where
r_c = √(m/(K·m_c)) for a class that occurs m_c times among the K classes of a batch of m.
Label smoothing ε moves the target from 1 to 1 − ε.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from spaces.reweighting import EtfSettings
from trainers.engine.batches import Targets
from trainers.losses.cross_entropy import CrossEntropy, LossContext


class EtfHead(nn.Module):
    frame: Tensor

    def __init__(self, width: int, classes: int, bn_affine: bool) -> None:
        super().__init__()
        # C orthonormal columns need at least C dimensions.
        self.widen = nn.Linear(width, classes, bias=False) if width < classes else nn.Identity()
        width = max(width, classes)
        self.norm = nn.BatchNorm1d(width, affine=bn_affine)
        orthonormal = torch.linalg.qr(torch.randn(width, classes)).Q
        centring = torch.eye(classes) - 1 / classes
        self.register_buffer("frame", math.sqrt(classes / (classes - 1)) * orthonormal @ centring)

    def forward(self, features: Tensor) -> Tensor:
        return F.normalize(self.norm(self.widen(features)), eps=1e-8) @ self.frame


class Etf(CrossEntropy):
    logit_scale = 16.0  # dot regression has no softmax; this is FSCIL's usual cosine temperature

    def __init__(self, settings: EtfSettings, session: LossContext) -> None:
        super().__init__(session)
        self.settings = settings

    def make_head(self, width: int) -> nn.Module:
        return EtfHead(width, self.session.all_classes, self.settings.bn_affine)

    def class_lengths(self, labels: Tensor) -> Tensor:
        ones = torch.ones_like(self.session.counts)
        if not self.settings.batch_lengths:
            return ones
        # Not bincount, which waits for the device to learn its output's size.
        occurrences = torch.zeros_like(ones).index_add(0, labels, ones[labels])
        present = occurrences > 0
        return torch.where(present, (len(labels) / (present.sum() * occurrences)).sqrt(), ones)

    def losses(self, scores: Tensor, labels: Tensor, targets: Targets) -> Tensor:
        lengths = self.class_lengths(targets.labels)[labels]
        alignment = scores.gather(1, labels[:, None])[:, 0]
        return 0.5 * lengths**2 * (alignment - (1 - self.session.label_smoothing)) ** 2
