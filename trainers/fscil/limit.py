"""Zhou, Ye, Ma, Xie, Pu and Zhan, "Few-Shot Class-Incremental Learning by Sampling Multi-Phase
Tasks", TPAMI 2023.

Sessions are imitated on base data: N rows of W give way to few-shot means, and attention as in CEC
learns to make both kinds of row comparable.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor

from spaces.experiment import fit_epochs
from spaces.fscil import LimitSettings
from trainers.fscil.attention import SetAttention
from trainers.fscil.method import FscilMethod, Setup, meta_train
from trainers.fscil.session import BaseSession, Rng


class Task(NamedTuple):
    classes: Tensor
    support: Tensor  # class by class
    queries: Tensor
    labels: Tensor


class Limit(FscilMethod):
    settings: LimitSettings
    own_solver = "SGD in meta-training"

    def __init__(self, settings: LimitSettings, setup: Setup) -> None:
        super().__init__(settings, setup)
        self.attention = SetAttention(self.backbone.width)
        self.meta_epochs = max(1, fit_epochs(settings.meta_epochs, setup.epochs))
        self.ways = min(settings.ways, setup.base_classes // 2)  # so that some rows stay old
        self.stages = {"meta_epochs": self.meta_epochs, "ways": self.ways}

    def fit_base(self, base: BaseSession) -> None:
        settings = self.settings
        groups: list[dict[str, object]] = [
            {"params": self.backbone.parameters(), "lr": settings.backbone_lr},
            {"params": [*self.attention.parameters(), self.rows], "lr": settings.attention_lr},
        ]
        meta_train(
            self, base, groups, self.meta_epochs, lambda _, rng: self.tasks(base, rng), self.loss
        )

    def tasks(self, base: BaseSession, rng: Rng) -> Iterator[Task]:
        for queries, labels in base.batches(rng):
            classes = rng.choice(len(base.members), self.ways, replace=False)
            support, _ = base.draw(base.sample(classes, self.settings.shots, rng), rng)
            yield Task(base.tensor(classes), support, queries, labels)

    def loss(self, task: Task) -> Tensor:
        scores = self.score(self.swapped(task), self.features(task.queries))
        return F.cross_entropy(scores, task.labels)

    def swapped(self, task: Task) -> Tensor:
        """Return W′: the rows, with the support means in place of the task's classes."""
        means = self.features(task.support).unflatten(0, (len(task.classes), -1)).mean(dim=1)
        return self.rows.index_copy(0, task.classes, means)

    def score(self, rows: Tensor, features: Tensor) -> Tensor:
        rows, query = self.attention.adapt(rows, features)
        if self.settings.score == "cosine":
            query = self.settings.temperature * F.normalize(query, dim=-1)
        else:
            query = query / self.settings.temperature
        return (F.normalize(rows, dim=-1) * query).sum(dim=-1)

    def forward(self, images: Tensor) -> Tensor:
        return self.score(self.rows, self.features(images))
