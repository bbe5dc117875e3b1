"""What an FSCIL method is: it fits the base session, learns one session, and scores images."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from spaces.experiment import Experiment
from spaces.registry import is_small
from trainers.encoders.building import backbone_for
from trainers.engine.hardware import Hardware
from trainers.fscil.session import B, BaseSession, Rng, Session
from trainers.heads.cosine import TEMPERATURE, cosine

CIFAR_BASE_IMAGES = 27_000


@dataclass(frozen=True)
class Setup:
    """All that a method may know in advance."""

    experiment: Experiment
    task_sizes: tuple[int, ...]
    base_images: int
    shape: tuple[int, int]  # of a network's input
    hardware: Hardware

    @property
    def base_classes(self) -> int:
        return self.task_sizes[0]

    @property
    def epochs(self) -> int:
        return self.experiment.epochs

    @property
    def is_benchmark(self) -> bool:
        return self.experiment.standard_split is not None

    @property
    def is_small(self) -> bool:
        """Whether a method's extra networks should shrink to match the backbone."""
        return is_small(self.experiment.backbone)

    @property
    def quarter_turns(self) -> tuple[int, ...]:
        """The rotations that keep an image's shape."""
        return (0, 1, 2, 3) if self.shape[0] == self.shape[1] else (0, 2)

    def scaled(self, published: int, least: int = 1) -> int:
        """Cut a number of episodes or draws down for a small dataset. Benchmarks keep it."""
        if self.is_benchmark:
            return published
        return min(published, max(least, round(published * self.base_images / CIFAR_BASE_IMAGES)))


class FscilMethod(nn.Module):
    """A backbone with one row of `rows` a class, scored by cosine. Override what differs.

    Whatever must outlast a session is a parameter or a buffer, so that it is saved with the model.
    """

    Settings: ClassVar[type]
    views: ClassVar[str | None] = None  # what it shows the network beyond the shared training view
    training_views: ClassVar[str | None] = None  # of those, if it has others at inference
    teacher: ClassVar[str | None] = None
    # What it trains without the shared solver, in the base session and in later ones:
    own_solver: ClassVar[str | None] = None
    session_solver: ClassVar[str | None] = None
    copies = 1  # of an image that the backbone gets at once. Evaluation's batches shrink by it

    def __init__(self, settings: Any, setup: Setup, backbone: Any = None) -> None:
        super().__init__()
        self.settings, self.setup = settings, setup
        self.backbone = self.make_backbone() if backbone is None else backbone
        self.rows = nn.Linear(self.backbone.width, setup.base_classes, bias=False).weight
        self.stages: dict[str, int | float] = {}  # its sizes here, for the record

    def make_backbone(self) -> Any:
        return backbone_for(self.setup.experiment)

    def pretrain(self, base: BaseSession) -> None:
        """Train the first stage, if the settings' `first_stage` is this method's own."""
        if self.setup.experiment.finetune:  # random rows would wreck the pretrained features
            self.replace_rows(base)
        if type(self).forward is not FscilMethod.forward:  # additions would pass it by
            base.refuse_additions()
        base.train_classifier(self)
        if base.has_projector:  # the rows have scored its output, and it is dropped
            self.replace_rows(base)

    def fit_base(self, base: BaseSession) -> None:
        """Finish the base session, starting from the first stage's weights."""
        self.replace_rows(base)

    def learn(self, session: Session) -> None:
        """Add the session's classes, from their shots alone."""
        self.add_rows(session.class_means(self.features))

    def forward(self, images: Tensor) -> Tensor:
        """Return the logits of the classes seen so far."""
        return self.logits_of(self.features(images))

    def logits_of(self, features: Tensor) -> Tensor:
        return TEMPERATURE * cosine(features, self.rows)

    def features(self, images: Tensor) -> Tensor:
        return self.setup.hardware.run(self.backbone, images)

    def replace_rows(self, base: BaseSession) -> None:
        """Replace each base row by its class's mean feature."""
        with torch.no_grad(), evaluating(self):
            self.rows.copy_(base.class_means(self.features))

    def add_rows(self, rows: Tensor) -> None:
        self.rows = nn.Parameter(torch.cat([self.rows.detach(), rows]))


def meta_train(
    method: FscilMethod,
    base: BaseSession,
    groups: list[dict[str, object]],
    epochs: int,
    episodes: Callable[[int, Rng], Iterator[B]],
    loss: Callable[[B], Tensor],
) -> None:
    """Train on episodes in evaluation mode, and make the rows class means after each epoch."""

    def accuracy() -> float:
        method.replace_rows(base)
        return base.accuracy(method)

    optimizer = base.optimizer(groups)
    base.train(method, optimizer, epochs, episodes, loss, accuracy=accuracy, evaluation_mode=True)


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    was_training = model.training
    model.eval()
    try:
        yield
    finally:
        model.train(was_training)


def features_by_view(backbone: nn.Module, hardware: Hardware, views: list[Tensor]) -> Tensor:
    """Return features [image, view, d] of several views of one batch, from one pass."""
    features = hardware.run(backbone, hardware.laid_out(torch.cat(views)))
    return features.reshape(len(views), -1, features.shape[1]).transpose(0, 1)


def mean_over_views(features: Tensor, rows: Tensor, temperature: float) -> Tensor:
    """Return logits from features [image, view, d]. Row V·c + v is class c in view v of V."""
    by_view = F.normalize(rows, dim=-1).reshape(-1, features.shape[1] * features.shape[2])
    return temperature / features.shape[1] * F.normalize(features, dim=-1).flatten(1) @ by_view.T
