"""One pass of a jointly trained model over some images, from which its heads are fitted."""

import tempfile
from collections.abc import Sequence
from itertools import repeat

import numpy as np
import torch
from torch import Tensor, nn

from spaces.settings import Technique
from trainers.encoders.classifier import Classifier
from trainers.encoders.pooling import Pooling
from trainers.heads.head import Head, TrainingFeatures, fitted_head
from trainers.run.block_reader import read_blocks
from trainers.run.joint import JointTraining
from trainers.runtime.results import Diverged
from trainers.validation.session_data import NO_IMAGES, SessionData
from trainers.validation.tuner import validate_head

Heads = Sequence[Technique | None]  # None is the model's own classifier


class Readout:
    @torch.no_grad()
    def __init__(
        self,
        joint: JointTraining,
        session: int,
        model: Classifier,
        heads: Heads,
        validation: SessionData | None = None,
    ) -> None:
        """Read the session's training images and then any validation images, for these heads."""
        self.work, self.model = joint.work, model.eval()
        training = joint.data.training_images(session)
        training = training if any(heads) else training.take(NO_IMAGES)
        scored = validation.validation_images(session) if validation else training.take(NO_IMAGES)
        self.blocks, features = read_blocks(joint, model, self._reading(heads), training, scored)
        self.logits = joint.objective(session).logit_scale * model.classify(features)
        if not self.blocks.isfinite().all():
            raise Diverged("its features are not finite")
        labels = np.concatenate([training.labels, scored.labels])
        self.labels = torch.tensor(labels, device=model.hardware.device)
        self.rounds = (validation or joint.data).rounds(training, scored)
        self.scored = scored
        self.is_training = np.arange(len(labels)) < len(training)

    def move_to_disk(self) -> None:
        """Move the blocks to a nameless temporary file, so that many readouts fit in memory."""
        with tempfile.TemporaryFile() as file:
            mapped = np.memmap(file, np.float32, "w+", shape=tuple(self.blocks.shape))
        self.blocks = torch.from_numpy(mapped).copy_(self.blocks)

    @torch.no_grad()
    def features(self, head: Technique | None) -> TrainingFeatures:
        """Return all the images as this head reads them."""
        model, work = self.model, self.work
        features = self._reading([head]).features(self.blocks.to(model.hardware.device))
        norms = features.new_ones(model.seen_classes)
        if isinstance(model.head, nn.Linear):
            norms = model.head.weight[: model.seen_classes].norm(dim=1)
        base_classes = work.data.task_sizes[0]
        return TrainingFeatures(
            features, self.labels, norms, work.job.seed, base_classes, self.logits
        )

    def validate(self, head: Technique | None) -> tuple[Tensor, Head]:
        """Return a head's scores of the validation images, and its fit to all training images."""
        features = self.features(head)
        scores, fitted = validate_head(head, self.rounds, repeat(features))
        scores = self.work.plus_prior(scores, self.scored)
        if len(fitted) > 1:  # each has left some shots out
            return scores, fitted_head(head, features.take(self.is_training))
        return scores, fitted[0]

    def _reading(self, heads: Heads) -> Pooling:
        return Pooling.of(heads, self.model.backbone, self.work.preprocessing.flip)
