"""One pass of a jointly trained model over some images, from which its heads are fitted."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from spaces.settings import Technique
from trainers.data.dataset import Images
from trainers.encoders.classifier import Classifier
from trainers.encoders.pooling import Pooling
from trainers.encoders.views import EvaluationView
from trainers.heads.head import Head, TrainingFeatures
from trainers.run.joint import JointTraining
from trainers.runtime.results import Diverged
from trainers.validation.rounds import held_out
from trainers.validation.tuner import validate_head

Heads = Sequence[Technique | None]  # None is the model's own classifier


class Readout:
    @torch.no_grad()
    def __init__(
        self, joint: JointTraining, session: int, model: Classifier, heads: Heads, *scored: Images
    ) -> None:
        """Read the session's training images and then the `scored` ones, for any of these heads."""
        self.work, self.model = joint.work, model.eval()
        training = [joint.data.training_images(session)] if any(heads) else []
        pooling, logit_scale = self._reading(heads), joint.objective(session).logit_scale
        preprocessing = replace(self.work.preprocessing, patches=pooling.patches)
        blocks, logits = [], []
        for images in (*training, *scored):
            for batch in EvaluationView(images, preprocessing):
                pooled, features = pooling.read(model.backbone, model.hardware, batch)
                blocks.append(pooled)
                logits.append(logit_scale * model.classify(features))
        self.blocks, self.logits = torch.cat(blocks), torch.cat(logits)
        if not self.blocks.isfinite().all():
            raise Diverged("its features are not finite")
        labels = np.concatenate([images.labels for images in (*training, *scored)])
        self.labels = torch.tensor(labels, device=model.hardware.device)
        self.rounds = held_out(len(labels), sum(map(len, training)))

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
        """Fit a head on the training images. Return its scores of the others, and the head."""
        scores, (fitted,) = validate_head(head, self.rounds, [self.features(head)])
        return scores, fitted

    def _reading(self, heads: Heads) -> Pooling:
        return Pooling.of(heads, self.model.backbone, self.work.preprocessing.flip)
