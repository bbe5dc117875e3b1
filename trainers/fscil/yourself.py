"""Tang, Peng, Meng and Zheng, "Rethinking Few-shot Class-incremental Learning: Learning from
Yourself", ECCV 2024.

A ViT's middle blocks are less tied to the base classes than its last. For each of three, a
rectifier r_l = F₃([F₁(h_l); F₂(z)]) learns that block's geometry, and trains on in every session,
on features drawn from stored Gaussians. A class's score is the mean over l of cos(r_l, w_c).
"""

import math
from collections.abc import Callable, Iterator
from typing import cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from spaces.experiment import fit_epochs
from spaces.fscil import YourselfSettings
from trainers.engine.loop import cosine_decay
from trainers.fscil.method import FscilMethod, Setup
from trainers.fscil.session import BaseSession, Labelled, Rng, Session, damped_sgd
from trainers.fscil.transformer import VisionTransformer
from trainers.heads.cosine import TEMPERATURE, cosine
from trainers.samplers.mixing import either_mask

VIT_EPOCHS, VIT_WARM_UP, REPEATS = 300, 5, 4
SMALL_VIT_LR = 2e-3  # the published rate is for a thousand times as many steps
RECTIFIER_LR, SMALL_RECTIFIER_LR = 0.1, 0.01  # on small data, 0.1 blows up in the first session
TAPS, NEIGHBOURS, DRAWS_PER_CLASS = 3, 2, 600
MILESTONES = (0.6, 0.7, 0.8, 0.9)


class Rectifier(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.of_middle, self.of_last, self.merge = (
            nn.Sequential(
                nn.Linear(given, 2 * width),
                nn.GELU(),
                nn.LayerNorm(2 * width),
                nn.Linear(2 * width, width),
            )
            for given in (width, width, 2 * width)
        )

    def forward(self, middle: Tensor, last: Tensor) -> Tensor:
        merged: Tensor = self.merge(torch.cat([self.of_middle(middle), self.of_last(last)], dim=-1))
        return merged


class Yourself(FscilMethod):
    """Its features are [image, 4, d]: three h_l, then z."""

    settings: YourselfSettings
    views = "resized crops, mixup and CutMix for its ViT"
    teacher = "the experiment's backbone, trained on the same base images"
    own_solver = "AdamW for its ViT"
    session_solver = "SGD in later sessions"
    centre: Tensor
    means: Tensor  # [class, 4, d]
    covariances: Tensor  # [class, 4, d, d]

    def __init__(self, settings: YourselfSettings, setup: Setup) -> None:
        super().__init__(settings, setup)
        width, depth = self.backbone.width, len(self.backbone.blocks)
        first = settings.first_tap // 4 if setup.is_small else settings.first_tap  # of 5 blocks
        self.taps = [*range(first, first + TAPS), depth - 1]
        self.rectifiers = nn.ModuleList(Rectifier(width) for _ in range(TAPS))
        self.register_buffer("centre", torch.zeros(TAPS + 1, width))
        self.register_buffer("means", torch.empty(0))
        self.register_buffer("covariances", torch.empty(0))
        self.is_full_size = setup.is_benchmark and not setup.is_small
        self.vit_epochs = fit_epochs(VIT_EPOCHS, setup.epochs)
        self.repeats = 1 if setup.is_small else setup.scaled(REPEATS)
        # Its steps are cheap, so it shrinks only below 20 epochs.
        self.rectifier_epochs = max(1, fit_epochs(settings.rectifier_epochs, 5 * setup.epochs))
        self.draws = setup.scaled(DRAWS_PER_CLASS, least=30)
        sizes = ("vit_epochs", "repeats", "rectifier_epochs", "draws")
        self.stages = {size: getattr(self, size) for size in sizes} | {
            "width": width,
            "blocks": depth,
        }

    def make_backbone(self) -> nn.Module:
        return VisionTransformer(self.setup.shape, self.setup.is_small)

    def pretrain(self, base: BaseSession) -> None:
        settings, is_small = self.settings, self.setup.is_small
        size = base.batch_size if is_small else settings.vit_batch
        lr = SMALL_VIT_LR if is_small else settings.vit_lr * size / 1024
        warm_up = math.ceil(VIT_WARM_UP * self.vit_epochs / VIT_EPOCHS)

        def schedule(epoch: int, epochs: int) -> float:
            floor = settings.vit_final_lr / settings.vit_lr
            decay = floor + (1 - floor) * cosine_decay(epoch, epochs)
            return min(decay, (epoch + 1) / (warm_up + 1))

        def batches(epoch: int, rng: Rng) -> Iterator[Tensor]:
            for indices in base.shuffled(rng, max(2, size // self.repeats)):
                yield self.mixed(base, np.tile(indices, self.repeats), rng)

        weights = [*self.backbone.parameters(), self.rows]
        groups = [
            {"params": [w for w in weights if w.dim() in (2, 4)], "weight_decay": 0.05},
            {"params": [w for w in weights if w.dim() not in (2, 4)], "weight_decay": 0.0},
        ]
        base.train(
            self,
            torch.optim.AdamW(groups, lr, foreach=True),
            self.vit_epochs,
            batches,
            lambda images: self.distillation_loss(images, base),
            schedule=schedule,
        )

    def mixed(self, base: BaseSession, indices: np.ndarray, rng: Rng) -> Tensor:
        shape, least_area = self.setup.shape, 0.5 if self.setup.is_small else 0.08
        pixels = base.crop(indices, base.boxes(indices, (least_area, 1), rng), shape, rng)
        images = base.standardise(pixels)
        return images.lerp(images.flip(0), base.tensor(either_mask(shape, rng)))

    def distillation_loss(self, images: Tensor, base: BaseSession) -> Tensor:
        assert base.teacher is not None
        with torch.no_grad():
            labels = base.teacher(images).argmax(dim=1)
        logits = self.settings.temperature * cosine(self.features(images), self.rows)
        return F.cross_entropy(logits, labels, label_smoothing=base.label_smoothing)

    def fit_base(self, base: BaseSession) -> None:
        features = base.extract(self.tapped)
        if not self.is_full_size:
            # A briefly trained ViT's features all point one way. A new row, being their mean,
            # would then be nearer to every image than any learned row is.
            self.centre = features.mean(dim=0)
        features, held_out = features - self.centre, base.held_out.extract(self.tapped)
        self.means = base.mean_by_class(features)
        self.covariances = torch.stack([_covariance(features[m]) for m in base.members])

        def batches(epoch: int, rng: Rng) -> Iterator[Labelled]:
            for classes in self.class_draws(len(base), len(base.members), rng):
                indices = base.tensor(base.sample(classes, self.settings.batch_draws, rng))
                yield features[indices], base.labels[indices]

        @torch.no_grad()
        def accuracy() -> float:
            return (
                (self.score(held_out).argmax(dim=1) == base.held_out.labels).float().mean().item()
            )

        base.expect(self.rectifier_epochs * len(self.setup.task_sizes))
        self.train_rectifiers(base, batches, accuracy)

    def learn(self, session: Session) -> None:
        shots, base = session.extract(self.tapped), self.setup.base_classes
        means = session.mean_by_class(shots)
        self.add_rows(F.normalize(means[:, -1]))
        nearness = torch.einsum(
            "ntd,btd->ntb", F.normalize(means, dim=-1), F.normalize(self.means[:base], dim=-1)
        )
        nearest = nearness.topk(min(NEIGHBOURS, base)).indices
        taps = torch.arange(TAPS + 1, device=session.device)[:, None]
        self.covariances = torch.cat(
            [self.covariances, self.covariances[nearest, taps].mean(dim=2)]
        )
        self.means = torch.cat([self.means, means])
        factors = _factorised(self.covariances, self.settings.ridge)
        each = self.settings.batch_draws

        def batches(epoch: int, rng: Rng) -> Iterator[Labelled]:
            for drawn in self.class_draws(self.draws * len(self.rows), len(self.rows), rng):
                classes = session.tensor(drawn)
                noise = torch.randn(
                    len(drawn), TAPS + 1, each, means.shape[-1], device=session.device
                )
                features = (self.means[classes, :, None] + noise @ factors[classes].mT).transpose(
                    1, 2
                )
                labels = torch.cat([classes.repeat_interleave(each), session.labels])
                yield torch.cat([features.flatten(0, 1), shots]), labels

        self.train_rectifiers(session, batches, None)

    def class_draws(self, samples: int, classes: int, rng: Rng) -> Iterator[np.ndarray]:
        """Draw the classes of each batch, for an epoch of this many samples."""
        ways = min(self.settings.batch_classes, classes)
        for _ in range(math.ceil(samples / (ways * self.settings.batch_draws))):
            yield rng.choice(classes, ways, replace=False)

    def train_rectifiers(
        self,
        session: Session,
        batches: Callable[[int, Rng], Iterator[Labelled]],
        accuracy: Callable[[], float] | None,
    ) -> None:
        session.train(
            self.rectifiers,
            damped_sgd(
                self.rectifiers.parameters(),
                RECTIFIER_LR if self.is_full_size else SMALL_RECTIFIER_LR,
            ),
            self.rectifier_epochs,
            batches,
            self.rectifier_loss,
            schedule=lambda epoch, epochs: (
                0.1 ** sum(epoch >= round(m * epochs) > 0 for m in MILESTONES)
            ),
            accuracy=accuracy,
        )

    def rectifier_loss(self, batch: Labelled) -> Tensor:
        (features, labels), settings, rows = batch, self.settings, self.rows.detach()
        rectified = self.rectified(features)
        middle, last = features.transpose(0, 1)[:-1], features[:, -1]
        student, teacher = (
            F.log_softmax(TEMPERATURE * cosine(u, rows), dim=-1) for u in (rectified, middle)
        )
        gaps = F.smooth_l1_loss(_distances(rectified), _distances(middle), reduction="none").sum(
            dim=0
        )
        is_same, is_new = labels[:, None] == labels, labels >= self.setup.base_classes
        surprise = -student.sum(dim=0).gather(1, labels[:, None])[:, 0]
        return (
            settings.cosine_weight
            * (1 - F.cosine_similarity(rectified, last, dim=-1)).mean(dim=1).sum()
            + settings.kl_weight
            * F.kl_div(student, teacher, reduction="sum", log_target=True)
            / len(labels)
            + settings.relation_weight * (_mean_where(gaps, is_same) + _mean_where(gaps, ~is_same))
            + settings.new_weight * _mean_where(surprise, is_new)
            + settings.base_weight * _mean_where(surprise, ~is_new)
        )

    def tapped(self, images: Tensor) -> Tensor:
        tokens = self.setup.hardware.run(self.backbone.class_tokens, images)
        return tokens[:, self.taps] - self.centre

    def rectified(self, features: Tensor) -> Tensor:
        """Return each rectifier's output, as [tap, image, d]."""
        return torch.stack(
            [r(features[:, tap], features[:, -1]) for tap, r in enumerate(self.rectifiers)]
        )

    def score(self, features: Tensor) -> Tensor:
        return TEMPERATURE * cosine(self.rectified(features), self.rows).mean(dim=0)

    def forward(self, images: Tensor) -> Tensor:
        return self.score(self.tapped(images))


def _covariance(features: Tensor) -> Tensor:
    centred = (features - features.mean(dim=0)).transpose(0, 1)
    return centred.mT @ centred / max(1, len(features) - 1)


def _factorised(covariances: Tensor, ridge: float) -> Tensor:
    """Return Cholesky factors. Few images give a singular matrix, whose ridge then grows."""
    identity = torch.eye(covariances.shape[-1], device=covariances.device)
    ridges = torch.full(covariances.shape[:-2], ridge, device=covariances.device)
    while True:
        factors, failed = torch.linalg.cholesky_ex(covariances + ridges[..., None, None] * identity)
        if not failed.any() or not ridges.isfinite().all():
            return cast(Tensor, factors)
        ridges = torch.where(failed > 0, 10 * ridges, ridges)


def _distances(features: Tensor) -> Tensor:
    return torch.cdist(features, features)


def _mean_where(values: Tensor, chosen: Tensor) -> Tensor:
    return (values * chosen).sum() / chosen.sum().clamp(min=1)
