"""Zhou, Ye, Ma, Xie, Pu and Zhan, "Few-Shot Class-Incremental Learning by Sampling Multi-Phase
Tasks", TPAMI 2023.

Sessions are imitated on base data: N rows of W give way to few-shot means, and attention as in CEC
learns to make both kinds of row comparable.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from spaces.experiment import fit_epochs
from spaces.fscil import LimitSettings
from trainers.fscil.attention import SetAttention
from trainers.fscil.method import FscilMethod, Setup
from trainers.fscil.session import BaseSession, Rng


class Task(NamedTuple):
    classes: Tensor
    support: Tensor  # class by class
    queries: Tensor
    labels: Tensor


class Limit(FscilMethod):
    Settings = LimitSettings
    settings: LimitSettings

    def __init__(self, settings: LimitSettings, setup: Setup) -> None:
        super().__init__(settings, setup)
        self.attention = SetAttention(self.backbone.width)
        self.meta_epochs = max(1, fit_epochs(settings.meta_epochs, setup.epochs))
        self.ways = min(settings.ways, setup.base_classes // 2)  # so that some rows stay old
        self.stages = {"meta_epochs": self.meta_epochs, "ways": self.ways}

    def fit_base(self, base: BaseSession) -> None:
        def accuracy() -> float:
            self.replace_rows(base)
            return base.accuracy(self)

        optimizer = base.optimizer(
            [
                {"params": self.backbone.parameters(), "lr": self.settings.backbone_lr},
                {
                    "params": [*self.attention.parameters(), self.rows],
                    "lr": self.settings.attention_lr,
                },
            ]
        )
        base.train(
            self,
            optimizer,
            self.meta_epochs,
            lambda epoch, rng: self.tasks(base, rng),
            lambda task: F.cross_entropy(
                self.score(self.swapped(task), self.features(task.queries)), task.labels
            ),
            accuracy=accuracy,
            evaluation_mode=True,
        )

    def tasks(self, base: BaseSession, rng: Rng) -> Iterator[Task]:
        shots = self.settings.shots
        for queries, labels in base.batches(rng):
            classes = rng.choice(len(base.members), self.ways, replace=False)
            drawn = [
                rng.choice(m, shots, replace=len(m) < shots)
                for m in (base.members[c] for c in classes)
            ]
            yield Task(
                base.tensor(classes), base.draw(np.concatenate(drawn), rng)[0], queries, labels
            )

    def swapped(self, task: Task) -> Tensor:
        """W′: the rows, with the support means in place of the task's classes."""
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
