"""Classifier retraining: Kang et al., "Decoupling Representation and Classifier", ICLR 2020.

A fresh linear head is trained on class-balanced batches of the frozen features. Those all point
much the same way, which would make SGD crawl. So it sees them stretched across that direction, and
the stretch is then folded into the rows.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from spaces.heads import CrtSettings
from trainers.engine.loop import cosine_decay
from trainers.heads.head import Head, TrainingFeatures
from trainers.runtime.heartbeat import heartbeat
from trainers.runtime.randomness import Chance, generator
from trainers.samplers.balanced_batch import WeightedDraws

BATCH = 128
LENGTH = 4.0  # features arrive at length 1, and the published rate is for unnormalised ones
SPREAD = 2.0  # the stretched features' mean length across their common direction


class Crt(Head):
    settings: CrtSettings
    rows: Tensor

    def __init__(self, settings: CrtSettings, base_classes: int) -> None:
        super().__init__(settings, base_classes)
        self.declare("rows")

    @torch.enable_grad()
    def fit(self, train: TrainingFeatures) -> None:
        settings, labels = self.settings, train.labels
        common = F.normalize(train.features.mean(dim=0), dim=0)
        across = train.features.square().sum(dim=1) - (train.features @ common).square()
        stretch = SPREAD / across.mean().clamp(min=1e-4).sqrt()

        def stretched(vectors: Tensor) -> Tensor:
            return stretch * vectors + (1 - stretch) * (vectors @ common)[:, None] * common

        rows = common.new_zeros(len(train.counts), len(common)).requires_grad_()
        optimizer = torch.optim.SGD([rows], settings.lr, 0.9, weight_decay=settings.weight_decay)
        draws = WeightedDraws(labels.cpu().numpy(), power=1)
        for epoch in heartbeat.over(range(settings.epochs)):
            optimizer.param_groups[0]["lr"] = settings.lr * cosine_decay(epoch, settings.epochs)
            order = torch.from_numpy(draws.epoch(generator(train.seed, Chance.HEAD, epoch)))
            for batch in order.to(labels.device).chunk(math.ceil(len(order) / BATCH)):
                optimizer.zero_grad()
                features = LENGTH * stretched(train.features[batch])
                F.cross_entropy(features @ rows.T, labels[batch]).backward()
                optimizer.step()
        self.rows = stretched(rows.detach())

    def forward(self, features: Tensor, logits: Tensor) -> Tensor:
        return F.linear(LENGTH * features, self.rows)
