"""Class names as a prior: each score gains a share of the zero-shot logit of CLIP or SigLIP.

That logit is s·cos(fP, t), for the features f and the vector t of the class's name. The scale s is
fitted on the base session's training images, so names that say nothing about them count for little.
"""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Self

import torch
from torch import Tensor, nn

from trainers.data.dataset import Indices
from trainers.encoders.finetuning import Frozen
from trainers.engine.hardware import Hardware
from trainers.heads.cosine import cosine
from trainers.validation.calibration import fit_scale

SHARE = 0.5  # below 1, since a method's own scores know some of the same


class NamePrior(nn.Module):
    projection: Tensor
    vectors: Tensor  # [class, d]
    scale: Tensor
    reference: Tensor  # the vector of a fixed name, by which the text tower is recognised

    def __init__(self) -> None:
        super().__init__()
        for name in ("projection", "vectors", "scale", "reference"):
            self.register_buffer(name, torch.empty(0))

    @classmethod
    def fitted(
        cls, tensors: Mapping[str, Tensor], names: Sequence[str], features: Tensor, labels: Indices
    ) -> Self:
        """`tensors` are from `name_tensors`. The features and labels are the base session's."""
        prior = cls()
        prior.projection, prior.reference = tensors["projection"], tensors["reference"]
        prior.vectors = torch.stack([tensors[f"name {name}"] for name in names])
        prior.scale = tensors["scale"]
        logits = prior.to(features.device)(features)[:, : labels.max() + 1]
        trust, _ = fit_scale(logits.cpu().numpy(), labels)
        # A few classes may be easy to tell apart. That is no reason to outdo the model's makers.
        prior.scale = SHARE * min(1.0, trust) * prior.scale
        return prior

    def of_first(self, classes: int) -> Self:
        """Return it without the names of later sessions' classes."""
        prior = deepcopy(self)
        prior.vectors = self.vectors[:classes].clone()
        return prior

    def forward(self, features: Tensor) -> Tensor:
        plain = features[:, -len(self.projection) :]  # the maxima over patches may come first
        return self.scale * cosine(plain @ self.projection, self.vectors)


class WithNames(nn.Module):
    """A model on a frozen backbone, with the prior on its scores."""

    def __init__(self, model: nn.Module, prior: NamePrior, hardware: Hardware) -> None:
        super().__init__()
        self.model, self.prior, self.hardware = model, prior, hardware

    def forward(self, given: Tensor) -> Tensor:
        """Images go through the backbone once. The model then gets their features, as in a job."""
        if given.dim() > 2:
            backbone = next(part for part in self.model.modules() if isinstance(part, Frozen))
            with self.hardware.autocast():
                given = torch.cat(backbone.pooled_patches(given), dim=1)
        scores: Tensor = self.model(given) + self.prior(given)
        return scores
