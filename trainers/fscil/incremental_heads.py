"""The whitened and the ridge head as FSCIL methods: they keep sums, and no old image.

The backbone is trained on the base classes with a linear classifier, and then frozen.
"""

from typing import cast

import torch
from torch import Tensor

from spaces.fscil import IncrementalHeadSettings
from trainers.encoders.pooling import MIRRORED, Pooling
from trainers.fscil.method import FscilMethod, Setup
from trainers.fscil.session import BaseSession, Session
from trainers.heads.head import new_head
from trainers.heads.sums import SumsHead


class IncrementalHead(FscilMethod):
    def __init__(self, settings: IncrementalHeadSettings, setup: Setup) -> None:
        super().__init__(settings, setup)
        self.head = cast(SumsHead, new_head(settings.as_head(), setup.base_classes))
        self.pooling = Pooling.of([self.head.settings], self.backbone, setup.experiment.flip)
        self.views = MIRRORED if self.pooling.views > 1 else None  # type: ignore[misc]

    def fit_base(self, base: BaseSession) -> None:
        self.learn(base)

    @torch.no_grad()
    def learn(self, session: Session) -> None:
        seed = int(session.rng.integers(2**32))
        self.head.learn(session.extract(self.read), session.labels, seed)

    def read(self, images: Tensor) -> Tensor:
        blocks, _ = self.pooling.read(self.backbone, self.setup.hardware, images)
        return self.pooling.features(blocks)

    def forward(self, images: Tensor) -> Tensor:
        scores: Tensor = self.head(self.read(images), None)
        return scores
