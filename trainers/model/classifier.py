"""The network of `search fit`: a backbone, and a head that is fitted on its features."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from spaces.settings import Technique
from trainers.encoders.backbones import Backbone
from trainers.encoders.pooling import Pooling
from trainers.engine.hardware import Hardware
from trainers.heads.head import fitted_head, new_head
from trainers.model.cross_validation import correction_for
from trainers.model.known import KnownImages
from trainers.runtime.results import Diverged
from trainers.validation.calibration import Calibration
from trainers.validation.folds import NO_FOLD, assign_folds
from trainers.validation.offset import measured_smallness


def as_stored(features: Tensor) -> Tensor:
    """Round features as a private file does, to length 1 in half precision, before any fitting."""
    if not features.isfinite().all():
        raise Diverged("its features are not finite")
    return F.normalize(features.float()).half()


class FeatureClassifier(nn.Module):
    def __init__(self, backbone: Backbone, head: Technique | None, hardware: Hardware) -> None:
        super().__init__()
        self.backbone, self.head, self.hardware = backbone, new_head(head, 0), hardware
        # One for each image, but sorted: they tell only how large the classes are.
        self.known_labels: Tensor = nn.Buffer(torch.empty(0, dtype=torch.int64))
        self.bonus = nn.Buffer(torch.tensor(0.0, dtype=torch.float64))
        self.offsets: Tensor = nn.Buffer(torch.empty(0))
        self.offset_limits: Tensor = nn.Buffer(torch.zeros(2))  # when the bonus was last tuned
        hardware.place(self)

    def fit(self, known: KnownImages, tunes: bool) -> Calibration | None:
        """Fit the head on these images alone.

        With `tunes`, it chooses the bonus anew and returns a new calibration. That is for a frozen
        backbone only, since a fine-tuned one has seen the labels.
        """
        settings, device = self.head.settings, self.hardware.device
        self.head = fitted_head(settings, known.on(device))
        self.known_labels = torch.tensor(sorted(known.labels.tolist())).to(self.known_labels)
        correction = correction_for(settings, known, device) if tunes else None
        if correction:
            self.bonus.fill_(correction.bonus)
        held_out = known.labels[assign_folds(known.groups, known.labels) != NO_FOLD]
        shares = measured_smallness(known.labels, known.groups, held_out)
        offsets = torch.tensor(float(self.bonus) * shares).to(self.offsets)
        if correction or not len(self.offsets):
            self.offset_limits = torch.stack(offsets.aminmax())
        self.offsets = offsets.clamp(*self.offset_limits)
        return correction.calibration if correction else None

    def features(self, images: Tensor) -> Tensor:
        with self.hardware.autocast():
            features: Tensor = self.backbone(images)
        return F.normalize(features.float())

    def read(self, images: Tensor) -> Tensor:
        """Return what the head reads, which may be more than `features`."""
        pooling = Pooling.of([self.head.settings], self.backbone, may_flip=False)
        return pooling.encode(self.backbone, self.hardware, images)

    def forward(self, images: Tensor) -> Tensor:
        scores: Tensor = self.head(self.read(images), None)
        return scores + self.offsets
