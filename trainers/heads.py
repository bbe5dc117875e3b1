"""Heads: other ways to score a trained model's features, with no further training."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from spaces import registry
from spaces.heads import ClassMeanSettings, LogitAdjustSettings, TauNormSettings
from spaces.settings import Technique
from trainers.data.dataset import Images, Indices
from trainers.data.views import EvaluationView
from trainers.engine.artifacts import require_artifact, stored_seconds
from trainers.engine.loop import top_classes
from trainers.fscil.method import TEMPERATURE
from trainers.fscil.teen import calibrated
from trainers.joint import JointTraining
from trainers.models.classifier import Classifier


@dataclass(frozen=True)
class Readout:
    """All that a head needs of a trained model. It is small, so trials share it."""

    features: Tensor  # of the scored images
    logits: Tensor
    class_means: Tensor  # of the training images' features at length 1
    row_norms: Tensor  # of the classifier's weights; 1 where it normalises them itself
    counts: Tensor
    base_classes: int

    @classmethod
    @torch.no_grad()
    def of(cls, joint: JointTraining, weights: bytes, session: int, scored: Images) -> "Readout":
        headed = Headed.fit(joint, weights, session, None)
        view = EvaluationView(scored, joint.preprocessing)
        return headed.read(torch.cat([*map(headed.features, view)]))

    def scores(self, head: Technique | None) -> Tensor:
        scores: Tensor = registry.find(head.name).load()(head, self) if head else self.logits
        return scores

    def predict(self, head: Technique | None) -> Indices:
        return top_classes(self.scores(head))


class Headed(nn.Module):
    """A trained model with a head, and what that needs to know of the training set."""

    class_means: Tensor
    row_norms: Tensor
    counts: Tensor

    def __init__(
        self, model: Classifier, head: Technique | None, logit_scale: float, base_classes: int
    ) -> None:
        super().__init__()
        self.model, self.settings = model, head
        self.logit_scale, self.base_classes = logit_scale, base_classes
        for name in ("class_means", "row_norms", "counts"):
            self.register_buffer(name, torch.empty(0, device=model.hardware.device))

    @classmethod
    @torch.no_grad()
    def fit(
        cls, joint: JointTraining, weights: bytes, session: int, head: Technique | None
    ) -> Self:
        (model, objective), train = (
            joint.restore(weights, session),
            joint.data.training_images(session),
        )
        counts, device = objective.session.counts, model.hardware.device
        unit = F.normalize(
            torch.cat([*map(model.features, EvaluationView(train, joint.preprocessing))])
        ).cpu()
        sums = torch.zeros(len(counts), unit.shape[1]).index_add(
            0, torch.tensor(train.labels), unit
        )
        is_linear = isinstance(model.head, nn.Linear)
        norms = (
            model.get_parameter("head.weight").norm(dim=1) if is_linear else torch.ones_like(counts)
        )

        headed = cls(model, head, objective.logit_scale, joint.data.task_sizes[0])
        headed.class_means = (sums / counts[:, None]).to(device)
        headed.row_norms, headed.counts = norms[: len(counts)].to(device), counts.to(device)
        return headed

    def features(self, images: Tensor) -> Tensor:
        return self.model.features(images)

    def read(self, features: Tensor) -> Readout:
        logits = self.logit_scale * self.model.classify(features)
        return Readout(
            features, logits, self.class_means, self.row_norms, self.counts, self.base_classes
        )

    def forward(self, images: Tensor) -> Tensor:
        # Cosines are scaled like other logits, so that their softmax means something.
        scale = TEMPERATURE if isinstance(self.settings, ClassMeanSettings) else 1
        return scale * self.read(self.features(images)).scores(self.settings)


class HeadFitting(JointTraining):
    """Puts the job's head on the models that the same job without a head has trained."""

    def models(self, stored: bytes | None) -> Iterator[tuple[int, nn.Module]]:
        with self.run.paused():
            weights = require_artifact(self.context, self.job.trained_model())
        self.inherited.later_sessions = stored_seconds(weights)
        for session in self.sessions:
            if head := self.recipe(session).part("head"):
                yield session, Headed.fit(self, weights, session, head)
            else:
                yield session, self.restore(weights, session)[0]


def class_mean(settings: ClassMeanSettings, model: Readout) -> Tensor:
    """The cosine to each class's mean feature, with TEEN's calibration if it is asked for."""
    means = F.normalize(model.class_means)
    if settings.calibrate:
        base, new = means[: model.base_classes], means[model.base_classes :]
        moved = calibrated(new, base, settings.alpha, settings.sharpness)
        means = F.normalize(torch.cat([base, moved]))
    return F.normalize(model.features) @ means.T


def tau_norm(settings: TauNormSettings, model: Readout) -> Tensor:
    """Kang et al., "Decoupling Representation and Classifier", ICLR 2020: w / ‖w‖^τ."""
    return model.logits / model.row_norms.pow(settings.tau)


def logit_adjust(settings: LogitAdjustSettings, model: Readout) -> Tensor:
    """Menon et al., "Long-tail learning via logit adjustment", ICLR 2021: u − strength·log n."""
    return model.logits - settings.strength * model.counts.log()
