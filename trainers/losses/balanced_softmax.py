"""Ren et al., "Balanced Meta-Softmax for Long-Tailed Visual Recognition", NeurIPS 2020.

ℓ(y) = CE(u + τ·log n, y), where n counts each class's images. The paper's τ is 1.
"""

from torch import Tensor

from spaces.reweighting import BalancedSoftmaxSettings
from trainers.engine.batches import Targets
from trainers.losses.cross_entropy import CrossEntropy, LossContext


class BalancedSoftmax(CrossEntropy):
    def __init__(self, settings: BalancedSoftmaxSettings, session: LossContext) -> None:
        super().__init__(session)
        self.log_prior = settings.tau * session.counts.log()

    def losses(self, scores: Tensor, labels: Tensor, targets: Targets) -> Tensor:
        return super().losses(scores + self.log_prior, labels, targets)
