"""Song, Zhao, Shi, Peng, Yuan and Tian, "Learning with Fantasy: Semantic-Aware Virtual Contrastive
Constraint for Few-Shot Class-Incremental Learning", CVPR 2023.

M fixed transforms split each class into M virtual ones. L = CE + α·ℓ(query crops) + β·ℓ(small
crops), where ℓ(q) = mean over positives p of log(1 + Σ_n exp((q·n − q·p)/T)).
"""

from copy import deepcopy
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from spaces.fscil import SavcSettings
from trainers.data.dataset import Indices
from trainers.encoders.colours import jittered
from trainers.encoders.crops import Floats
from trainers.encoders.pooling import turned
from trainers.fscil.method import FscilMethod, Setup, features_by_view, mean_over_views
from trainers.fscil.session import BaseSession, Rng, Session
from trainers.heads.cosine import cosine

QUEUE, SMALL_CROPS, MIN_OVERLAP, TRIES = 8192, 4, 0.1, 10


class Views(NamedTuple):
    usual: Tensor
    query: Tensor
    key: Tensor
    small: Tensor  # crop by crop, each in the order of the images
    labels: Tensor


class Savc(FscilMethod):
    """Row M·c + m is class c under transform m."""

    settings: SavcSettings
    views = (
        "six colour-jittered crops in training; M turned or recoloured copies, also at inference"
    )
    training_views = "six colour-jittered crops and M turned or recoloured copies, in training"

    def __init__(self, settings: SavcSettings, setup: Setup) -> None:
        super().__init__(settings, setup)
        turns = (0, 2) if settings.transforms == "two" else setup.quarter_turns
        shifts = range(3 if settings.transforms == "twelve" else 1)
        self.transforms = [(quarters, shift) for quarters in turns for shift in shifts]
        self.copies = len(self.transforms)
        width, rows = self.backbone.width, len(self.transforms) * setup.base_classes
        self.rows = nn.Linear(width, rows, bias=False).weight
        self.projector = nn.Sequential(
            nn.Linear(width, width), nn.ReLU(), nn.Linear(width, settings.projection, bias=False)
        )
        self.stages = {"transforms": len(self.transforms)}

    def pretrain(self, base: BaseSession) -> None:
        contrast = MomentumContrast(self, base.batch_size, base.label_smoothing).to(base.device)
        base.train(
            contrast,
            base.optimizer(self.parameters()),
            self.setup.epochs,
            lambda epoch, rng: (self.crops(base, indices, rng) for indices in base.shuffled(rng)),
            contrast,
            accuracy=lambda: base.accuracy(self),
        )

    def fit_base(self, base: BaseSession) -> None:
        self.rows = nn.Parameter(base.class_means(self.transformed_features).flatten(0, 1))

    def learn(self, session: Session) -> None:
        self.add_rows(session.class_means(self.transformed_features).flatten(0, 1))

    def crops(self, base: BaseSession, indices: Indices, rng: Rng) -> Views:
        settings, shape = self.settings, self.setup.shape

        def view(indices: Indices, boxes: Floats, scale: float) -> Tensor:
            size = [max(1, round(scale * side)) for side in shape]
            return base.standardise(jittered(base.crop(indices, boxes, size, rng), rng))

        query, key = (base.boxes(indices, (settings.large_area, 1), rng) for _ in range(2))
        repeated, area = (
            np.tile(indices, SMALL_CROPS),
            (settings.small_area_low, max(settings.small_area_low, settings.small_area_high)),
        )
        tries = base.boxes(np.tile(repeated, TRIES + 1), area, rng).reshape(TRIES + 1, -1, 4)
        small = first_overlapping(tries, np.tile(key, (SMALL_CROPS, 1)))
        usual, labels = base.draw(indices, rng)
        large = (view(indices, boxes, 1) for boxes in (query, key))
        return Views(
            usual, next(large), next(large), view(repeated, small, settings.small_side), labels
        )

    def transformed_features(self, images: Tensor, backbone: nn.Module | None = None) -> Tensor:
        """Return features [image, transform, d]."""
        copies = [
            turned(images, q).roll(shift, dims=1) if shift else turned(images, q)
            for q, shift in self.transforms
        ]
        return features_by_view(backbone or self.backbone, self.setup.hardware, copies)

    def forward(self, images: Tensor) -> Tensor:
        features = self.transformed_features(images)
        return mean_over_views(features, self.rows, self.settings.temperature)


class MomentumContrast(nn.Module):
    """Base training's loss, with the key encoder and the queue that only it needs."""

    queue: Tensor
    queue_labels: Tensor

    def __init__(self, method: Savc, batch_size: int, smoothing: float = 0.0) -> None:
        super().__init__()
        self.method, self.smoothing = method, smoothing
        self.key_backbone = deepcopy(method.backbone).requires_grad_(False)
        self.key_projector = deepcopy(method.projector).requires_grad_(False)
        transforms, setup = len(method.transforms), method.setup
        most = QUEUE if setup.is_benchmark else min(QUEUE, transforms * setup.base_images)
        length = max(most, transforms * batch_size)
        self.register_buffer("queue", F.normalize(torch.randn(length, method.settings.projection)))
        self.register_buffer("queue_labels", torch.full((length,), -1))

    def forward(self, views: Views) -> Tensor:
        method, settings, count = self.method, self.method.settings, len(self.method.transforms)
        labels = (
            count * views.labels[:, None] + torch.arange(count, device=views.labels.device)
        ).flatten()
        with torch.no_grad():
            trained = [*method.backbone.parameters(), *method.projector.parameters()]
            averaged = [*self.key_backbone.parameters(), *self.key_projector.parameters()]
            torch._foreach_lerp_(averaged, trained, 1 - settings.momentum)
            keys = self.key_projector(method.transformed_features(views.key, self.key_backbone))
            keys = F.normalize(keys.flatten(0, 1))

        def contrast(crops: Tensor) -> Tensor:
            projected = F.normalize(method.projector(method.transformed_features(crops)), dim=-1)
            queries = projected.reshape(-1, *keys.shape)
            return self.contrastive_loss(queries, keys, labels)

        features = method.transformed_features(views.usual).flatten(0, 1)
        logits = settings.temperature * cosine(features, method.rows)
        loss = F.cross_entropy(logits, labels, label_smoothing=self.smoothing)
        loss = loss + settings.alpha * contrast(views.query) + settings.beta * contrast(views.small)
        self.queue = torch.cat([self.queue[len(keys) :], keys])
        self.queue_labels = torch.cat([self.queue_labels[len(keys) :], labels])
        return loss

    def contrastive_loss(self, queries: Tensor, keys: Tensor, labels: Tensor) -> Tensor:
        """Return ℓ of queries [crop, key, d]. Each meets the key of its image and transform."""
        queries = queries / self.method.settings.contrast_temperature
        queued, is_positive = queries @ self.queue.T, labels[:, None] == self.queue_labels
        negatives = queued.masked_fill(is_positive, -1e4).logsumexp(dim=-1)
        to_key = F.softplus(negatives - (queries * keys).sum(dim=-1))
        to_queue = (F.softplus(negatives[..., None] - queued) * is_positive).sum(dim=-1)
        return ((to_key + to_queue) / (1 + is_positive.sum(dim=-1))).mean()


def first_overlapping(tries: Floats, keys: Floats) -> Floats:
    """Pick from [try, box, 4] the first with a tenth of its area in the key's, else the last."""
    start = np.maximum(tries[..., :2], keys[:, :2])
    end = np.minimum(tries[..., :2] + tries[..., 2:], keys[:, :2] + keys[:, 2:])
    overlaps = (end - start).clip(min=0).prod(axis=-1) >= MIN_OVERLAP * tries[..., 2:].prod(axis=-1)
    overlaps[-1] = True
    chosen: Floats = tries[overlaps.argmax(axis=0), np.arange(len(keys))]
    return chosen
