"""What a fit's model remembers of each of its images, in order to learn more."""

from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray

from trainers.data.dataset import Indices
from trainers.heads.head import TrainingFeatures
from trainers.validation.rounds import Mask


@dataclass(frozen=True)
class KnownImages:
    """Each field has a row for each image, in the order in which they were given.

    They are stored in the private file alone. A new field needs its old value in `upgrades`.
    """

    features: NDArray[np.float16]  # at length 1
    labels: Indices
    keys: Indices  # of the pixels
    groups: Indices  # images of one scene share a number

    def __len__(self) -> int:
        return len(self.labels)

    def arrays(self) -> dict[str, NDArray[Any]]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def take(self, chosen: Mask) -> Self:
        return type(self)(**{name: array[chosen] for name, array in self.arrays().items()})

    @classmethod
    def joined(cls, *parts: Self) -> Self:
        by_name = {f.name: [getattr(part, f.name) for part in parts] for f in fields(cls)}
        return cls(**{name: np.concatenate(arrays) for name, arrays in by_name.items()})

    def on(self, device: torch.device) -> TrainingFeatures:
        return TrainingFeatures.of(torch.from_numpy(self.features).to(device), self.labels)
