"""A trained model with a head, and the passes over images from which heads are fitted."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from spaces.settings import Technique
from trainers.data.dataset import Images
from trainers.encoders.classifier import Classifier
from trainers.encoders.pooling import Pooling
from trainers.encoders.views import EvaluationView
from trainers.heads.head import Head, TrainingFeatures, new_head
from trainers.run.joint import JointTraining
from trainers.runtime.results import Diverged


class Headed(nn.Module):
    def __init__(self, model: Classifier, logit_scale: float, head: Head, may_flip: bool) -> None:
        super().__init__()
        self.model, self.logit_scale, self.head = model, logit_scale, head.to(model.hardware.device)
        self.reading = Pooling.of([head.settings], model.backbone, may_flip)

    def features(self, images: Tensor) -> Tensor:
        return self.model.features(images)

    def forward(self, images: Tensor) -> Tensor:
        return self.score(Readout.of(self.model, self.logit_scale, self.reading, images))

    def score(self, readout: "Readout") -> Tensor:
        device = self.model.hardware.device
        features = self.reading.features(readout.blocks.to(device))
        scores: Tensor = self.head(features, readout.logits.to(device))
        return scores


@dataclass(frozen=True)
class Readout:
    blocks: Tensor  # [image, view, width]
    logits: Tensor

    @classmethod
    def of(cls, model: Classifier, logit_scale: float, reading: Pooling, images: Tensor) -> Self:
        blocks, features = reading.read(model.backbone, model.hardware, images)
        return cls(blocks, logit_scale * model.classify(features))

    def on_disk(self) -> Self:
        """Move the blocks to a nameless temporary file, so that many readouts fit in memory."""
        with tempfile.TemporaryFile() as file:
            mapped = np.memmap(file, np.float32, "w+", shape=tuple(self.blocks.shape))
        return replace(self, blocks=torch.from_numpy(mapped).copy_(self.blocks))


class Body:
    """One session's trained model. One pass over some images serves all of the given heads."""

    def __init__(
        self,
        joint: JointTraining,
        session: int,
        model: Classifier,
        heads: Sequence[Technique | None],
    ) -> None:
        self.model, self.logit_scale = model.eval(), joint.objective(session).logit_scale
        self.preprocessing, self.seed = joint.preprocessing, joint.job.seed
        self.base_classes = joint.data.task_sizes[0]
        self.reading = Pooling.of(heads, model.backbone, joint.preprocessing.flip)
        images = joint.data.training_images(session)
        self.labels = torch.tensor(images.labels, device=model.hardware.device)
        self.training = self.read(images) if any(heads) else None

    @torch.no_grad()
    def read(self, images: Images) -> Readout:
        parts = [
            Readout.of(self.model, self.logit_scale, self.reading, batch)
            for batch in EvaluationView(images, self.preprocessing)
        ]
        whole = Readout(torch.cat([p.blocks for p in parts]), torch.cat([p.logits for p in parts]))
        if not whole.blocks.isfinite().all():
            raise Diverged("its features are not finite")
        return whole

    @torch.no_grad()
    def with_head(self, settings: Technique | None) -> Headed:
        head, model = new_head(settings, self.base_classes), self.model
        headed = Headed(model, self.logit_scale, head, self.preprocessing.flip)
        if settings and self.training:
            features = headed.reading.features(self.training.blocks.to(self.labels.device))
            norms = features.new_ones(model.seen_classes)
            if isinstance(model.head, nn.Linear):
                norms = model.head.weight[: model.seen_classes].norm(dim=1)
            head.fit(TrainingFeatures(features, self.labels, norms, self.seed))
        return headed.eval()
