"""Ren et al., "Balanced Meta-Softmax for Long-Tailed Visual Recognition", NeurIPS 2020.

ℓ(y) = CE(u + τ·log n, y), where n counts each class's images. The paper's τ is 1.

Uniform label smoothing asks for equal u + τ·log n, and so raises the rare classes' u for every
image. Smoothing to the prior, softmax(τ·log n), asks for equal u.
"""

import torch.nn.functional as F
from torch import Tensor

from spaces.reweighting import BalancedSoftmaxSettings
from trainers.engine.batches import Targets
from trainers.losses.cross_entropy import CrossEntropy, LossContext


class BalancedSoftmax(CrossEntropy):
    def __init__(self, settings: BalancedSoftmaxSettings, session: LossContext) -> None:
        super().__init__(session)
        self.settings, self.log_prior = settings, settings.tau * session.counts.log()

    def losses(self, scores: Tensor, labels: Tensor, targets: Targets) -> Tensor:
        adjusted, smoothing = scores + self.log_prior, self.session.label_smoothing
        if self.settings.smooth_to == "uniform" or not smoothing:
            return super().losses(adjusted, labels, targets)
        log_probabilities = adjusted.log_softmax(dim=1)
        of_label = F.nll_loss(log_probabilities, labels, reduction="none")
        of_prior = -(log_probabilities * self.log_prior.softmax(dim=0)).sum(dim=1)
        return (1 - smoothing) * of_label + smoothing * of_prior
