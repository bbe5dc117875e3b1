"""What a head is: it is fitted on the training images' features, and then scores features."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from spaces import registry
from spaces.settings import Technique
from trainers.data.dataset import Indices


@dataclass(frozen=True)
class TrainingFeatures:
    """All that a head may know of a trained model and of its training set."""

    features: Tensor  # [image, d], each at length 1
    labels: Tensor
    row_norms: Tensor  # of the model's own classifier; 1 where it normalises its rows itself
    seed: int
    base_classes: int = 0
    logits: Tensor | None = None  # of the model's own classifier

    @classmethod
    def of(cls, features: Tensor, labels: Indices) -> Self:
        """Take the features of a backbone that has no classifier."""
        on_device = torch.tensor(labels, device=features.device)
        return cls(features.float(), on_device, features.new_ones(0), seed=0)

    @property
    def counts(self) -> Tensor:
        return torch.bincount(self.labels).float()

    def take(self, chosen: NDArray[np.bool_]) -> Self:
        rows = torch.from_numpy(chosen)
        logits = None if self.logits is None else self.logits[rows]
        return replace(self, features=self.features[rows], labels=self.labels[rows], logits=logits)


class Head(nn.Module):
    """Scores features. What `fit` finds is saved only if `__init__` has declared it."""

    Settings: ClassVar[type]
    sums: ClassVar[tuple[str, ...]] = ()  # the buffers that only later classes need

    def __init__(self, settings: Any, base_classes: int) -> None:
        super().__init__()
        self.settings, self.base_classes = settings, base_classes

    def declare(self, *names: str) -> None:
        """Register empty buffers. `fit` may give them any shape."""
        for name in names:
            self.register_buffer(name, torch.empty(0))

    def fit(self, train: TrainingFeatures) -> None:
        """Fit the head. Gradients are off."""

    def forward(self, features: Tensor, logits: Tensor) -> Tensor:
        """Score images from their features or the model's own logits. This head is the latter."""
        return logits


def new_head(settings: Technique | None, base_classes: int) -> Head:
    """Build the head with these settings. None is the model's own classifier."""
    kind: type[Head] = registry.find(settings.name).load() if settings else Head
    return kind(settings, base_classes)


@torch.no_grad()
def fitted_head(settings: Technique | None, train: TrainingFeatures) -> Head:
    head = new_head(settings, train.base_classes).to(train.features.device)
    head.fit(train)
    return head.eval()


def by_class(features: Tensor, labels: Tensor) -> list[Tensor]:
    """Group features by label, in the labels' order."""
    counts = labels.unique(return_counts=True)[1].tolist()
    return list(features[labels.argsort(stable=True)].split(counts))


def means_by_class(features: Tensor, labels: Tensor) -> Tensor:
    """Return the mean feature of each label that occurs, in the labels' order."""
    _, classes, counts = labels.unique(return_inverse=True, return_counts=True)
    sums = features.new_zeros(len(counts), features.shape[1]).index_add_(0, classes, features)
    return sums.div_(counts[:, None])
