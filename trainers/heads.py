"""Heads: other ways to score a trained model's features, with no further training."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from spaces.heads import ClassMeanSettings, LogitAdjustSettings, TauNormSettings
from spaces.settings import Technique
from trainers.artifacts import unpack
from trainers.data.dataset import Images, Indices
from trainers.data.views import EvaluationView
from trainers.imbalance.objective import Session
from trainers.imbalance.parts import build_objective
from trainers.joint import JointTraining
from trainers.loop import top_classes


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
    def of(cls, joint: JointTraining, weights: bytes, session: int, scored: Images) -> Self:
        train, sizes = joint.data.training_images(session), joint.data.task_sizes
        counts = torch.tensor(np.bincount(train.labels), dtype=torch.float32)
        objective = build_objective(
            joint.recipe(session), Session(counts, sum(sizes), joint.epochs)
        )
        model = joint.new_model(objective).eval()
        unpack(weights, f"session{session}", into=model)

        def features_of(images: Images) -> Tensor:
            return torch.cat([*map(model.features, EvaluationView(images, joint.preprocessing))])

        features, unit = features_of(scored), F.normalize(features_of(train)).cpu()
        sums = torch.zeros(len(counts), unit.shape[1]).index_add(
            0, torch.tensor(train.labels), unit
        )
        head = model.head
        norms = (
            head.weight.norm(dim=1).cpu() if isinstance(head, nn.Linear) else torch.ones(sum(sizes))
        )
        return cls(
            features=features.cpu(),
            logits=objective.logit_scale * model.classify(features).cpu(),
            class_means=sums / counts[:, None],
            row_norms=norms[: len(counts)],
            counts=counts,
            base_classes=sizes[0],
        )

    def predict(self, head: Technique | None) -> Indices:
        return top_classes(HEADS[head.name](head, self) if head else self.logits)


def class_mean(settings: ClassMeanSettings, model: Readout) -> Tensor:
    """The cosine to each class's mean feature.

    Calibration follows Wang et al., TEEN, NeurIPS 2023: a new mean p becomes (1 − α)·p̂ + α·Δ̂,
    where Δ blends the base means by the softmax of their cosines to p.
    """
    means = F.normalize(model.class_means)
    if settings.calibrate:
        base, new = means[: model.base_classes], means[model.base_classes :]
        blend = F.normalize((settings.sharpness * new @ base.T).softmax(dim=1) @ base)
        means = F.normalize(torch.cat([base, new.lerp(blend, settings.alpha)]))
    return F.normalize(model.features) @ means.T


def tau_norm(settings: TauNormSettings, model: Readout) -> Tensor:
    """Kang et al., "Decoupling Representation and Classifier", ICLR 2020: w / ‖w‖^τ."""
    return model.logits / model.row_norms.pow(settings.tau)


def logit_adjust(settings: LogitAdjustSettings, model: Readout) -> Tensor:
    """Menon et al., "Long-tail learning via logit adjustment", ICLR 2021: u − strength·log n."""
    return model.logits - settings.strength * model.counts.log()


HEADS: dict[str, Callable[[Any, Readout], Tensor]] = {
    "class-mean": class_mean,
    "tau-norm": tau_norm,
    "logit-adjust": logit_adjust,
}
