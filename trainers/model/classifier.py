"""The network of `search fit`. It keeps its training images' features, so it can take more."""

from itertools import repeat

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from spaces.settings import Technique
from trainers.data.dataset import Images, Indices
from trainers.encoders.backbones import Backbone
from trainers.engine.hardware import Hardware
from trainers.heads.head import TrainingFeatures, fitted_head, new_head
from trainers.runtime.results import Diverged
from trainers.validation.calibration import Calibration
from trainers.validation.folds import assign_folds, keys_of, leaving_out
from trainers.validation.offset import smallness
from trainers.validation.rounds import Mask
from trainers.validation.tuner import tune_bonus


def as_stored(features: Tensor) -> Tensor:
    """Round features to what a model file holds, length 1 in half precision, before any fitting."""
    if not features.isfinite().all():
        raise Diverged("its features are not finite")
    return F.normalize(features.float()).half()


class FeatureClassifier(nn.Module):
    def __init__(self, backbone: Backbone, head: Technique | None, hardware: Hardware) -> None:
        super().__init__()
        self.backbone, self.head, self.hardware = backbone, new_head(head, 0), hardware
        self.known_features: Tensor = nn.Buffer(torch.empty(0, dtype=torch.half))
        self.known_labels: Tensor = nn.Buffer(torch.empty(0, dtype=torch.int64))
        self.known_keys: Tensor = nn.Buffer(torch.empty(0, dtype=torch.int64))
        self.bonus = nn.Buffer(torch.tensor(0.0, dtype=torch.float64))
        self.offsets: Tensor = nn.Buffer(torch.empty(0))
        hardware.place(self)

    def learn(
        self, features: Tensor, labels: Indices, keys: Indices, tunes: bool
    ) -> Calibration | None:
        """Fit the head on the images that it knows, and on these.

        With `tunes`, it chooses the bonus anew and returns a new calibration. That is for a frozen
        backbone only, since a fine-tuned one has seen the labels.
        """
        labels = np.concatenate([self.known_labels.cpu().numpy(), labels])
        keys = np.concatenate([self.known_keys.cpu().numpy(), keys])
        self.known_features = torch.cat([self.known_features, features])
        self.known_keys = self.known_keys.new_tensor(keys)
        known = TrainingFeatures.of(self.known_features, labels)
        self.known_labels, self.head = known.labels, fitted_head(self.head.settings, known)
        calibration = self._tune(known, labels, keys) if tunes else None
        self.offsets = self.offsets.new_tensor(float(self.bonus) * smallness(labels))
        return calibration

    def knows(self, images: Images) -> Mask:
        """Return which of these images it was fitted on already, under the same label."""
        known = set(zip(self.known_keys.tolist(), self.known_labels.tolist(), strict=True))
        given = zip(keys_of(images).tolist(), images.labels.tolist(), strict=True)
        return np.array([pair in known for pair in given])

    def features(self, images: Tensor) -> Tensor:
        with self.hardware.autocast():
            features: Tensor = self.backbone(images)
        return F.normalize(features.float())

    def forward(self, images: Tensor) -> Tensor:
        scores: Tensor = self.head(self.features(images), None)
        return scores + self.offsets

    def _tune(self, known: TrainingFeatures, labels: Indices, keys: Indices) -> Calibration:
        """Cross-validate in the keys' order, so that learning images later equals fitting all."""
        order = np.argsort(keys, kind="stable")
        folds = np.empty_like(labels)
        folds[order] = assign_folds(keys[order], labels[order])
        rounds = list(leaving_out(folds).values())
        _, correction = tune_bonus(self.head.settings, rounds, repeat(known), labels)
        self.bonus.fill_(correction.bonus)
        return correction.calibration
