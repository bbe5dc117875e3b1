"""Kalla and Biswas, "S3C: Self-Supervised Stochastic Classifiers for Few-Shot Class-Incremental
Learning", ECCV 2022.

Class and rotation are predicted together, with rows drawn as μ + softplus(ρ − 4) ⊙ ε. A session
trains μ and ρ alone, and one stored prototype P_c holds each old class in place.
"""

from itertools import repeat

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from spaces.fscil import S3cSettings
from trainers.encoders.pooling import turned
from trainers.engine.loop import constant
from trainers.fscil.attention import SetAttention
from trainers.fscil.method import FscilMethod, Setup, features_by_view, mean_over_views
from trainers.fscil.session import BaseSession, Labelled, Session, damped_sgd
from trainers.heads.cosine import cosine


class S3c(FscilMethod):
    """`rows` is μ: row R·c + r is class c in the r-th of R rotations."""

    settings: S3cSettings
    views = "every rotation of each image, in training and at inference"
    training_views = "every rotation of each image, in training"
    session_solver = "SGD in later sessions"
    prototypes: Tensor

    def __init__(self, settings: S3cSettings, setup: Setup) -> None:
        super().__init__(settings, setup)
        width, self.turns = self.backbone.width, len(setup.quarter_turns)
        self.copies = self.turns
        self.attention = SetAttention(width)
        self.rows = nn.Parameter(0.01 * torch.randn(self.turns * setup.base_classes, width))
        self.spreads = nn.Parameter(torch.zeros_like(self.rows))
        self.register_buffer("prototypes", torch.empty(0, width))

    def pretrain(self, base: BaseSession) -> None:
        def loss(batch: Labelled) -> Tensor:
            embedded = self.embed(self.rotated_features(batch[0]))
            return self.joint_loss(embedded, batch[1], self.sampled_rows(), base.label_smoothing)

        base.train(
            self,
            base.optimizer(self.parameters()),
            self.setup.epochs,
            lambda epoch, rng: base.batches(rng),
            loss,
            accuracy=lambda: base.accuracy(self),
        )

    def fit_base(self, base: BaseSession) -> None:
        if self.settings.base_rows == "learned":
            self.prototypes = base.class_means(lambda images: self.embed(self.features(images)))
            return
        means = base.class_means(lambda images: self.embed(self.rotated_features(images)))
        self.rows, self.prototypes = nn.Parameter(means.flatten(0, 1)), means[:, 0].clone()

    def learn(self, session: Session) -> None:
        features = session.extract(self.rotated_features)
        with torch.no_grad():
            means = torch.stack([self.embed(features[m]).mean(dim=0) for m in session.members])
        self.add_rows(means.flatten(0, 1))
        self.spreads = nn.Parameter(
            F.pad(self.spreads.detach(), (0, 0, 0, len(self.rows) - len(self.spreads)))
        )
        old_labels = self.turns * torch.arange(len(self.prototypes), device=session.device)

        def loss(features: Tensor) -> Tensor:
            with torch.no_grad():
                embedded = self.embed(features)  # anew each step, since its dropout is on
            rows = self.sampled_rows()
            holding = F.cross_entropy(
                self.settings.temperature * cosine(self.prototypes, rows), old_labels
            )
            return (
                self.joint_loss(embedded, session.labels, rows) + self.settings.old_weight * holding
            )

        optimizer = damped_sgd([self.rows, self.spreads], self.settings.session_lr)
        steps = self.settings.session_steps
        session.train(
            self, optimizer, 1, lambda *_: repeat(features, steps), loss, schedule=constant
        )
        self.prototypes = torch.cat([self.prototypes, means[:, 0]])

    def rotated_features(self, images: Tensor) -> Tensor:
        """Return features [image, rotation, d]."""
        rotated = [turned(images, quarters) for quarters in self.setup.quarter_turns]
        return features_by_view(self.backbone, self.setup.hardware, rotated)

    def embed(self, features: Tensor) -> Tensor:
        embedded: Tensor = self.attention(features.reshape(-1, self.backbone.width))
        return embedded.reshape(features.shape)

    def sampled_rows(self) -> Tensor:
        return self.rows + F.softplus(self.spreads - 4) * torch.randn_like(self.rows)

    def joint_loss(
        self, embedded: Tensor, labels: Tensor, rows: Tensor, smoothing: float = 0.0
    ) -> Tensor:
        joint = self.turns * labels[:, None] + torch.arange(self.turns, device=labels.device)
        logits = self.settings.temperature * cosine(embedded.flatten(0, 1), rows)
        return F.cross_entropy(logits, joint.flatten(), label_smoothing=smoothing)

    def forward(self, images: Tensor) -> Tensor:
        embedded = self.embed(self.rotated_features(images))
        return mean_over_views(embedded, self.rows, self.settings.temperature)
