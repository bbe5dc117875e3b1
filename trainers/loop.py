"""The one training loop. It never asks which technique it is running."""

import math
from collections.abc import Iterable, Iterator

import torch
from torch import Tensor, nn

from spaces.shared import SharedSettings
from trainers.data.dataset import Indices
from trainers.imbalance.parts import Parts
from trainers.pulse import pulse
from trainers.randomness import Stream, generator
from trainers.results import Diverged

MOMENTUM = 0.9


class Training:
    """Nesterov SGD on a cosine schedule. An epoch depends only on the state and its own number."""

    def __init__(
        self, model: nn.Module, parts: Parts, settings: SharedSettings, epochs: int, seed: int
    ) -> None:
        self.model, self.parts, self.epochs, self.seed = model, parts, epochs, seed
        self.peak_lr = settings.lr
        self.optimizer = torch.optim.SGD(
            model.parameters(),
            lr=settings.lr,
            momentum=MOMENTUM,
            nesterov=True,
            weight_decay=settings.weight_decay,
            foreach=True,
        )

    def steps(self, epoch: int) -> Iterator[Tensor]:
        """Train one epoch, yielding each batch's loss on the device: no step waits for it."""
        for group in self.optimizer.param_groups:
            group["lr"] = self.peak_lr * (1 + math.cos(math.pi * epoch / self.epochs)) / 2
        self.model.train()
        self.parts.objective.begin_epoch(epoch)

        resampler = self.parts.resampler
        batches = resampler.batches(epoch, generator(self.seed, Stream.EPOCH, epoch))
        for batch in resampler.view.source.ahead(batches):
            self.optimizer.zero_grad()
            loss = self.parts.step(self.model, self.parts.objective, batch)
            self.optimizer.step()
            yield loss


def run_epoch(steps: Iterable[Tensor], epoch: int) -> float:
    """The mean batch loss. This is an epoch's one wait for the device."""
    loss = torch.stack(list(pulse.over(steps))).mean().item()
    if not math.isfinite(loss):
        raise Diverged(f"the loss is {loss} in epoch {epoch + 1}")
    return loss


@torch.no_grad()
def predict(model: nn.Module, batches: Iterable[Tensor]) -> Indices:
    model.eval()
    return top_classes(torch.cat([model(images) for images in batches]))


def top_classes(scores: Tensor) -> Indices:
    if not scores.isfinite().all():
        raise Diverged("its scores are not finite")
    return scores.argmax(dim=1).cpu().numpy()
