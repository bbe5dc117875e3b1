"""Ridge regression onto one-hot labels, in which every class weighs the same, as in AIR.

With weights w ∝ 1/n_c, x centred and G = Σ w·xxᵀ, the rows are (G + λ·(trace G/d)·I)⁻¹ Σ w·x·yᵀ.
RanPAC (McDonnell et al., NeurIPS 2023) first maps x to ReLU(xP), with P standard normal.
Calibration (Goswami et al., 2024) replaces a new class's shots by draws from a Gaussian that has
moved towards similar base classes: μ′ = ¾·μ + ¼·Σ w_b μ_b and Σ′ = ½·(Σ + Σ w_b Σ_b).
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from spaces.heads import RidgeSettings
from trainers.heads.cosine import TEMPERATURE, cosine
from trainers.heads.head import by_class
from trainers.heads.sums import SumsHead
from trainers.runtime.randomness import Chance, generator

DRAWS, MEAN_SHIFT = 800, 0.25
RANK = 64  # of each base class's covariance; whole ones would take a gigabyte on wide features


class Ridge(SumsHead):
    settings: RidgeSettings
    sums = ("scatter", "base_means", "base_factors")
    base_means: Tensor
    base_factors: Tensor  # [class, RANK, d]: FᵀF is the class's covariance
    projection: Tensor
    rows: Tensor

    def __init__(self, settings: RidgeSettings, base_classes: int) -> None:
        super().__init__(settings, base_classes)
        self.declare("projection", "rows")

    def add(self, features: Tensor, labels: Tensor, seed: int) -> None:
        if self.settings.random_features or self.settings.calibrate:
            for class_features in by_class(features, labels):  # all at once would fill the memory
                self._add_class(class_features, seed)
        else:
            self.accumulate(features, labels, balanced=True)

    def _add_class(self, features: Tensor, seed: int) -> None:
        label, columns = len(self.means), self.settings.random_features
        rng = generator(seed, Chance.HEAD, label)

        def normal(*shape: int) -> Tensor:
            return torch.from_numpy(rng.standard_normal(shape, "float32")).to(features.device)

        if columns and not label:
            self.projection = normal(features.shape[1], columns)
        if self.settings.calibrate and label < self.base_classes:
            self.base_means = torch.cat([self.base_means, features.mean(dim=0)[None]])
            self.base_factors = torch.cat([self.base_factors, _factor(features)[None]])
        elif self.settings.calibrate:
            mean, factor = self._calibrated(features)
            features = mean + normal(DRAWS, len(factor)) @ factor
        labels = torch.full((len(features),), label, device=features.device)
        self.accumulate(self._mapped(features), labels, balanced=True)

    def solve(self) -> None:
        centred = (self.means - self.means.mean(dim=0)).double()
        gram = self.scatter.double() + centred.T @ centred
        gram.diagonal().add_(self.settings.penalty * gram.diagonal().mean().clamp(min=1e-12))
        self.rows = torch.linalg.solve(gram, centred.T).T.float().contiguous()

    def forward(self, features: Tensor, logits: Tensor) -> Tensor:
        return TEMPERATURE * F.linear(self._mapped(features) - self.means.mean(dim=0), self.rows)

    def _mapped(self, features: Tensor) -> Tensor:
        return (features @ self.projection).relu() if self.settings.random_features else features

    def _calibrated(self, shots: Tensor) -> tuple[Tensor, Tensor]:
        """Return μ′, and a factor of Σ′."""
        mean = shots.mean(dim=0)
        weights = (TEMPERATURE * cosine(mean, self.base_means)).softmax(dim=0)
        borrowed = (weights.sqrt()[:, None, None] * self.base_factors).flatten(0, 1)
        factor = math.sqrt(0.5) * torch.cat([_factor(shots), borrowed])
        return mean.lerp(weights @ self.base_means, MEAN_SHIFT), factor


def _factor(features: Tensor) -> Tensor:
    centred = (features - features.mean(dim=0)) / math.sqrt(max(1, len(features) - 1))
    _, spreads, axes = torch.linalg.svd(centred, full_matrices=False)
    factor = (spreads[:, None] * axes)[:RANK]
    return F.pad(factor, (0, 0, 0, RANK - len(factor)))
