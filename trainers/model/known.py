"""What a fit's model remembers of each of its images, in order to learn more."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from spaces.errors import InputError
from trainers.data.dataset import Indices
from trainers.data.listing import file_name
from trainers.heads.head import TrainingFeatures
from trainers.validation.rounds import Mask

if TYPE_CHECKING:  # it imports scipy, which predicting does without
    from trainers.data.pictures import Pictures

NAME_BYTES = 128
NO_LABEL = -1


@dataclass(frozen=True)
class KnownImages:
    """Each field has a row for each image, class by class and in the order of the files' names.

    They are stored in the private file alone. A new field needs its old value in `upgrades`.
    """

    features: NDArray[np.float16]  # at length 1
    labels: Indices
    keys: Indices  # of the pixels
    groups: Indices  # images of one scene share a number
    # These two are as in `Pictures`, and tell which scenes later images show.
    looks: NDArray[np.uint8]  # [image, byte]; no bytes if the model has no rule for groups
    stated: Indices
    # If its label may be a model's own suggestion: the one before, or itself if that is unknown.
    former_labels: Indices
    is_from_a_report: Mask  # it came from a list of mistakes, without the rest of its folder
    names: NDArray[np.uint8]  # [image, byte]; how its file's name begins

    @classmethod
    def of(
        cls, features: Tensor, labels: Indices, keys: Indices, files: Sequence[str] = ()
    ) -> Self:
        """Start with exact copies as the only groups."""
        looks, stated = np.empty((len(keys), 0), np.uint8), np.zeros_like(keys)
        former, names = np.full_like(keys, NO_LABEL), _names_of(files or [""] * len(keys))
        rest = stated, former, np.zeros(len(keys), bool), names
        return cls(features.cpu().numpy(), labels, keys, keys, looks, *rest)

    def refiled(self, file_by_key: Mapping[int, str]) -> Self:
        """Note the present names of these images' files."""
        is_given = np.isin(self.keys, list(file_by_key))
        names = self.names.copy()
        names[is_given] = _names_of([file_by_key[key] for key in self.keys[is_given].tolist()])
        return replace(self, names=names)

    def in_file_order(self) -> Self:
        """Sort as a fit does, so that neighbouring files of one occasion share a fold."""
        names = self.names.view(f"S{NAME_BYTES}").ravel()
        return self.take(np.lexsort([names, self.labels]))

    def pictured(self, pictures: "Pictures", groups: Indices) -> Self:
        if len(pictures.files) != len(self):
            raise InputError("An image could be read only once. Run the command again.")
        looks = pictures.looks.view(np.uint8).reshape(len(self), pictures.looks.itemsize)
        return replace(self, groups=groups, looks=looks, stated=pictures.stated)

    @property
    def relabelled(self) -> dict[int, int]:
        """The former labels, by row."""
        return {row: was for row, was in enumerate(self.former_labels.tolist()) if was != NO_LABEL}

    def with_relabelled(self, former_by_row: Mapping[int, int]) -> Self:
        former = self.former_labels.copy()
        former[list(former_by_row)] = list(former_by_row.values())
        return replace(self, former_labels=former)

    def renumbered(self, numbers: Indices) -> Self:
        """Give each class its new number, and drop those whose number is NO_LABEL."""
        labels, former = numbers[self.labels], numbers[self.former_labels]
        is_merged = (former == labels) & (self.former_labels != self.labels)  # both are right now
        former = np.where(former == NO_LABEL, labels, former)
        former[is_merged | (self.former_labels == NO_LABEL)] = NO_LABEL
        return replace(self, labels=labels, former_labels=former).take(labels != NO_LABEL)

    def pictures(self, class_names: Sequence[str], rule: str) -> "Pictures":
        from trainers.data.likeness import LOOK
        from trainers.data.pictures import Pictures

        classes = [class_names[label] for label in self.labels.tolist()]
        files, looks = ["an image that the model knows"] * len(self), self.looks.view(LOOK).ravel()
        return Pictures(files, classes, looks, self.stated, rule)

    def __len__(self) -> int:
        return len(self.labels)

    def arrays(self) -> dict[str, NDArray[Any]]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def take(self, chosen: Mask | Indices) -> Self:
        return type(self)(**{name: array[chosen] for name, array in self.arrays().items()})

    @classmethod
    def joined(cls, *parts: Self) -> Self:
        by_name = {f.name: [getattr(part, f.name) for part in parts] for f in fields(cls)}
        return cls(**{name: np.concatenate(arrays) for name, arrays in by_name.items()})

    def on(self, device: torch.device) -> TrainingFeatures:
        return TrainingFeatures.of(torch.from_numpy(self.features).to(device), self.labels)


def _names_of(files: Sequence[str]) -> NDArray[np.uint8]:
    names = np.array([os.fsencode(file_name(file)) for file in files], f"S{NAME_BYTES}")
    return names.view(np.uint8).reshape(len(files), NAME_BYTES)
