"""The cosine to each class's mean, once the variation within classes is whitened.

S is the covariance of x − μ_y over all images, shrunk to (1 − s)·S + s·(trace S/d)·I.
With WᵀW = S⁻¹ and μ the average class mean, the score is 16·cos(W(x − μ), W(μ_c − μ)).
Every such W gives the same cosine, and Cholesky's is the cheapest.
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

    def add(self, features: Tensor, labels: Tensor, seed: int) -> None:
        self.accumulate(features, labels, balanced=False)

    def solve(self) -> None:
        scatter, width = self.scatter.double(), len(self.scatter)
        identity = torch.eye(width, dtype=scatter.dtype, device=scatter.device)
        # The cosine ignores scale. Where no class varies, this leaves plain class means.
        relative = scatter / scatter.diagonal().mean().clamp(min=1e-12)
        # With less, the scatter's rounding could leave a variance below 0.
        shrinkage = max(self.settings.shrinkage, width * torch.finfo(self.scatter.dtype).eps)
        factor = torch.linalg.cholesky(relative.lerp(identity, shrinkage), upper=True)
        whitening = torch.linalg.solve_triangular(factor, identity, upper=True)
        self.whitening = whitening.float().contiguous()
        self.rows = self._whitened(self.means)

    def forward(self, features: Tensor, logits: Tensor) -> Tensor:
        return TEMPERATURE * cosine(self._whitened(features), self.rows)

    def _whitened(self, features: Tensor) -> Tensor:
        return (features - self.means.mean(dim=0)) @ self.whitening
