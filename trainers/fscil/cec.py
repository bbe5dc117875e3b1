"""Zhang, Song, Lin, Zheng, Pan and Xu, "Few-Shot Incremental Learning with Continually Evolved
Classifiers", CVPR 2021.

[w̃_1 … w̃_n, z̃] = A([w_1 … w_n, z]) and s_c = τ·cos(z̃, w̃_c). The attention A learns from episodes in
which rotated base classes play the new ones.
"""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from spaces.fscil import CecSettings
from trainers.encoders.pooling import turned
from trainers.fscil.attention import SetAttention
from trainers.fscil.method import FscilMethod, Setup, meta_train
from trainers.fscil.session import BaseSession, Rng

EPISODES = 50


class Cec(FscilMethod):
    settings: CecSettings
    views = "rotated copies as extra classes in meta-training"
    own_solver = "SGD in meta-training"

    def __init__(self, settings: CecSettings, setup: Setup) -> None:
        super().__init__(settings, setup)
        self.attention = SetAttention(self.backbone.width)
        self.meta_epochs = max(1, round(settings.meta_share * setup.epochs))
        self.episodes = setup.scaled(EPISODES, least=min(5, setup.epochs))
        self.stages = {"meta_epochs": self.meta_epochs, "episodes": self.episodes}

    def fit_base(self, base: BaseSession) -> None:
        def episodes(epoch: int, rng: Rng) -> Iterator[Tensor]:
            return (self.episode(base, rng) for _ in range(self.episodes))

        groups: list[dict[str, object]] = [
            {"params": self.backbone.parameters(), "lr": self.settings.backbone_lr},
            {"params": self.attention.parameters(), "lr": self.settings.attention_lr},
        ]
        meta_train(self, base, groups, self.meta_epochs, episodes, self.loss)

    def episode(self, base: BaseSession, rng: Rng) -> Tensor:
        """Draw [class, image, …]: N classes with their support first, then each of them turned."""
        ways = min(self.settings.ways, len(base.members))
        largest = max(map(len, base.members))  # a smaller class repeats its images
        count = max(2, min(self.settings.shots + self.settings.queries, largest))
        indices = base.sample(rng.choice(len(base.members), ways, replace=False), count, rng)
        images = base.draw(indices, rng)[0].unflatten(0, (ways, count))
        angles = rng.choice(self.setup.quarter_turns[1:], ways).tolist()
        return torch.cat([images, torch.stack(list(map(turned, images, angles)))])

    def loss(self, episode: Tensor) -> Tensor:
        classes, count = episode.shape[:2]
        shots = min(self.settings.shots, count - 1)
        images = self.setup.hardware.laid_out(episode.flatten(0, 1))
        features = self.features(images).unflatten(0, (classes, count))
        scores = self.score(features[:, :shots].mean(dim=1), features[:, shots:].flatten(0, 1))
        labels = torch.arange(classes, device=scores.device).repeat_interleave(count - shots)
        return F.cross_entropy(scores, labels)

    def score(self, rows: Tensor, features: Tensor) -> Tensor:
        rows, query = self.attention.adapt(rows, features)
        return self.settings.temperature * (
            F.normalize(rows, dim=-1) * F.normalize(query, dim=-1)
        ).sum(dim=-1)

    def forward(self, images: Tensor) -> Tensor:
        return self.score(self.rows, self.features(images))
