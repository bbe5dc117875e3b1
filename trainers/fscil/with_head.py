"""Any FSCIL method with a head in place of its classifier, as in `fact+whitened`.

The method trains the base session. Its backbone is then frozen, and the head learns each class from
that class's images alone.
"""

from typing import cast

import torch
from torch import Tensor, nn

from spaces.settings import Technique
from trainers.encoders.backbones import Backbone
from trainers.encoders.pooling import Pooling
from trainers.fscil.method import FscilMethod
from trainers.fscil.session import BaseSession, Session
from trainers.heads.class_mean import ClassMean
from trainers.heads.head import new_head
from trainers.heads.sums import SumsHead


class WithHead(FscilMethod):
    def __init__(self, method: FscilMethod, settings: Technique) -> None:
        network, setup = method.backbone, method.setup
        backbone = network if isinstance(network, Backbone) else _OneBlock(network)
        super().__init__(settings, setup, backbone)
        self.head = cast(SumsHead | ClassMean, new_head(settings, setup.base_classes))
        self.pooling = Pooling.of([settings], backbone, setup.experiment.flip)
        views = [method.training_views or method.views, *self.pooling.describe()]
        self.views = "; ".join(filter(None, views)) or None  # type: ignore[misc]
        self.teacher, self.stages = method.teacher, method.stages  # type: ignore[misc]
        self.own_solver = method.own_solver  # type: ignore[misc]

    def fit_base(self, base: BaseSession) -> None:
        self.learn(base)

    @torch.no_grad()
    def learn(self, session: Session) -> None:
        seed = int(session.rng.integers(2**32))
        self.head.learn(session.extract(self.read), session.labels, seed)

    def read(self, images: Tensor) -> Tensor:
        return self.pooling.encode(self.backbone, self.setup.hardware, images)

    def forward(self, images: Tensor) -> Tensor:
        scores: Tensor = self.head(self.read(images), None)
        return scores


class _OneBlock(Backbone):
    """A method's own network, of which a head reads only the output."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network
        self.width = self.pooled_width = cast(int, network.width)

    def forward(self, images: Tensor) -> Tensor:
        features: Tensor = self.network(images)
        return features
