"""The cosine to each class's mean, once the variation within classes is whitened.

S is the covariance of x − μ_y over all images, shrunk to (1 − s)·S + s·(trace S/d)·I.
With W = S^(−1/2) and μ the average class mean, the score is 16·cos(W(x − μ), W(μ_c − μ)).
"""

import torch
from torch import Tensor

from spaces.heads import WhitenedSettings
from trainers.heads.cosine import TEMPERATURE, cosine
from trainers.heads.sums import SumsHead


class Whitened(SumsHead):
    settings: WhitenedSettings
    whitening: Tensor
    rows: Tensor

    def __init__(self, settings: WhitenedSettings, base_classes: int) -> None:
        super().__init__(settings, base_classes)
        self.declare("whitening", "rows")

    def add(self, features: Tensor, seed: int) -> None:
        self.accumulate(features, weight=1)

    def solve(self) -> None:
        variances, axes = torch.linalg.eigh(self.scatter.double())
        # The cosine ignores scale. Where no class varies, this leaves plain class means.
        relative = variances.clamp(min=0) / variances.mean().clamp(min=1e-12)
        shrunk = (1 - self.settings.shrinkage) * relative + self.settings.shrinkage
        self.whitening = (axes * shrunk.rsqrt()).float().contiguous()
        self.rows = self._whitened(self.means)

    def forward(self, features: Tensor, logits: Tensor) -> Tensor:
        return TEMPERATURE * cosine(self._whitened(features), self.rows)

    def _whitened(self, features: Tensor) -> Tensor:
        return (features - self.means.mean(dim=0)) @ self.whitening
