"""Zhou, Wang, Ye, Ma, Pu and Zhan, "Forward Compatible Few-Shot Class-Incremental Learning",
CVPR 2022.

Virtual rows V keep room for future classes, which mixtures of two base classes imitate:
L = L₁ + γ·(L₂ + L₃ + L₄). After the base session the virtual rows also vote.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from spaces.fscil import FactSettings
from trainers.data.dataset import Indices
from trainers.fscil.method import FscilMethod, Setup
from trainers.fscil.session import BaseSession, Rng
from trainers.heads.cosine import cosine

LINKS, VOTERS = 3, 40


class PairedBatch(NamedTuple):
    images: Tensor
    labels: Tensor
    pairs: Tensor | None  # [2, pair]: the images to mix. None before FACT's own losses start
    lam: float


class Fact(FscilMethod):
    settings: FactSettings
    views = "mixtures of two images' features"
    first_virtual: Tensor
    links: Tensor  # [base class, virtual row]

    def __init__(self, settings: FactSettings, setup: Setup) -> None:
        super().__init__(settings, setup)
        base, count = setup.base_classes, max(1, sum(setup.task_sizes[1:]))
        matrix = nn.init.orthogonal_(torch.empty(base + count, self.backbone.width))
        self.rows, self.virtual = (
            nn.Parameter(part.clone()) for part in matrix.split([base, count])
        )
        self.register_buffer("first_virtual", matrix[base:].clone())
        links = torch.rand(base, count).argsort(dim=0) < LINKS
        self.register_buffer("links", links | ~links.any(dim=1, keepdim=True))

    def pretrain(self, base: BaseSession) -> None:
        def batches(epoch: int, rng: Rng) -> Iterator[PairedBatch]:
            has_begun = epoch >= round(self.settings.start * self.setup.epochs)
            for (images, labels), on_host in base.batches_and_host_labels(rng):
                pairs = base.tensor(_unlike_pairs(on_host, rng)) if has_begun else None
                lam = rng.beta(self.settings.alpha, self.settings.alpha)
                yield PairedBatch(images, labels, pairs, lam)

        optimizer, epochs = base.optimizer(self.parameters()), self.setup.epochs
        loss = partial(self.loss, smoothing=base.label_smoothing)
        base.train(self, optimizer, epochs, batches, loss, accuracy=lambda: base.accuracy(self))

    def fit_base(self, base: BaseSession) -> None:
        self.replace_rows(base)
        self.virtual.requires_grad_(False)  # no longer part of the classifier

    def loss(self, batch: PairedBatch, smoothing: float = 0.0) -> Tensor:
        (early, late), base, labels = self.backbone.halves(), len(self.rows), batch.labels
        with self.setup.hardware.autocast():
            hidden = early(batch.images)
            features = late(hidden)
        logits = self.settings.temperature * cosine(
            features.float(), torch.cat([self.rows, self.first_virtual])
        )
        plain = F.cross_entropy(logits[:, :base], labels, label_smoothing=smoothing)
        if batch.pairs is None:
            return plain
        reserving = F.cross_entropy(_without(logits, labels), self.linked_row(logits, labels))

        firsts, partners = batch.pairs
        if len(firsts) < 2:  # such pairs never come singly
            return plain + self.settings.gamma * reserving
        mixed = self.setup.hardware.run(late, hidden[partners].lerp(hidden[firsts], batch.lam))
        logits = self.settings.temperature * cosine(mixed, torch.cat([self.rows, self.virtual]))
        virtual, nearest = base + logits[:, base:].argmax(dim=1), logits[:, :base].argmax(dim=1)
        forecasting = F.cross_entropy(logits, virtual) + F.cross_entropy(
            _without(logits, virtual), nearest
        )
        return plain + self.settings.gamma * (reserving + forecasting)

    def linked_row(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Return v: of the virtual rows linked to each label, the one with the highest logit."""
        base = len(self.links)
        return base + logits[:, base:].masked_fill(~self.links[labels], -torch.inf).argmax(dim=1)

    def forward(self, images: Tensor) -> Tensor:
        features = self.features(images)
        logits = self.settings.temperature * cosine(features, self.rows)
        if len(self.rows) == self.setup.base_classes:
            return logits
        nearness = cosine(features, self.virtual)
        top, voters = nearness.topk(min(VOTERS, len(self.virtual)))
        votes = torch.zeros_like(nearness).scatter(1, voters, top) @ cosine(self.virtual, self.rows)
        eta = self.settings.eta
        return (eta * votes.softmax(dim=1) + (1 - eta) * logits.softmax(dim=1)).log()


def _unlike_pairs(labels: Indices, rng: Rng) -> Indices:
    """Give each image a random partner, and keep the pairs of two classes."""
    partners = rng.permutation(len(labels))
    unlike = np.flatnonzero(labels != labels[partners])
    return np.stack([unlike, partners[unlike]])


def _without(logits: Tensor, excluded: Tensor) -> Tensor:
    return logits.scatter(1, excluded[:, None], -torch.inf)
