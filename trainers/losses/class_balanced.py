"""Cui et al., "Class-Balanced Loss Based on Effective Number of Samples", CVPR 2019.

Cross-entropy with class weights w_c ∝ (1 − β)/(1 − β^n_c). β = 1 is the limit, w_c ∝ 1/n_c.
"""

from torch import Tensor

from spaces.reweighting import ClassBalancedSettings
from trainers.losses.cross_entropy import CrossEntropy, LossContext


def class_balanced_weights(counts: Tensor, beta: float) -> Tensor:
    """Return the weights, scaled to sum to the number of classes."""
    exact = counts.double()  # 1 − βⁿ loses most of its digits in float32
    weights = 1 / exact if beta == 1 else (1 - beta) / (1 - beta**exact)
    return (weights * len(counts) / weights.sum()).to(counts.dtype)


class ClassBalanced(CrossEntropy):
    def __init__(self, settings: ClassBalancedSettings, session: LossContext) -> None:
        super().__init__(session)
        self.class_weights = class_balanced_weights(session.counts, settings.beta)
        self.reduction = settings.reduction

    def denominator(self, weights: Tensor) -> Tensor | int:
        return len(weights) if self.reduction == "batch_mean" else weights.sum()
