"""From a model's logits to its answers, in the same way for predicting and for the export."""

import torch
from torch import Tensor, nn

from spaces.errors import InputError
from trainers.model.file import Card


class Decision(nn.Module):
    """From calibrated logits to probabilities, labels, and whether each looks like no class."""

    def __init__(self, card: Card, unknown_rate: float | None = None) -> None:
        super().__init__()
        self.rule, self.least_known = card.rule, _least_known_logit(card, unknown_rate)
        positive = card.rule.positive if card.rule else ()
        self.is_positive = nn.Buffer(torch.tensor([name in positive for name in card.class_names]))

    def forward(self, logits: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return logits.softmax(dim=1), self._labels(logits), logits.amax(dim=1) < self.least_known

    def _labels(self, logits: Tensor) -> Tensor:
        if not self.rule:
            return logits.argmax(dim=1)
        positives = logits.masked_fill(~self.is_positive, -torch.inf)
        others = logits.masked_fill(self.is_positive, -torch.inf)
        is_flagged = positives.logsumexp(dim=1) - others.logsumexp(dim=1) >= self.rule.threshold
        return torch.where(is_flagged, positives.argmax(dim=1), others.argmax(dim=1))


def _least_known_logit(card: Card, rate: float | None) -> float:
    if rate is None:
        return -torch.inf
    if not 0 < rate < 1:
        raise InputError(f"unknown cannot be {rate}: give a share between 0 and 1, such as 0.05.")
    if not card.calibration:
        raise InputError(
            "--unknown needs a model that was calibrated on held-out images. This one trained "
            "on all of its images, or is from an older release. `search fit` makes one."
        )
    return card.scale * card.calibration.threshold(rate)
