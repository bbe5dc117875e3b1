"""The one training loop. It never asks which technique or method it is running."""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Generic, TypeVar

import torch
from torch import Tensor, nn
from torch.amp.grad_scaler import GradScaler

from spaces.shared import SharedSettings
from trainers.data.dataset import Indices
from trainers.runtime.heartbeat import heartbeat
from trainers.runtime.results import Diverged

B = TypeVar("B")
Gradient = Callable[[B, GradScaler], Tensor]  # leaves it in the model, scaled; returns the loss
Rates = Callable[[int, int], float]  # (epoch, step in it) → share of the peak learning rate

# Without loss scaling, small gradients round to zero in float16. A step that overflows is skipped,
# so from torch's 2¹⁶ a short training would lose its first steps.
FIRST_SCALE = 2.0**10


def cosine_decay(epoch: float, epochs: int) -> float:
    return (1 + math.cos(math.pi * epoch / epochs)) / 2


def constant(*position: int) -> float:
    return 1.0


def scheduled_rates(settings: SharedSettings, images: int, epochs: int) -> Rates:
    """Warm up, and decay. The paper's cosine falls by epoch for SGD, and all else by step."""
    steps = math.ceil(images / settings.batch_size)
    warming_steps = max(1, settings.warmup * epochs * steps)

    def share(epoch: int, step: int) -> float:
        position = epoch + min(step / steps, 1)
        warming = min(1, (epoch * steps + step + 1) / warming_steps)
        if settings.decay == "linear":
            return min(warming, (1 - position / epochs) / (1 - settings.warmup))
        return warming * cosine_decay(epoch if settings.solver == "sgd" else position, epochs)

    return share


def gradient_of(loss: Callable[[B], Tensor]) -> Gradient[B]:
    def backpropagate(batch: B, scaler: GradScaler) -> Tensor:
        value = loss(batch)
        scaler.scale(value).backward()
        return value.detach()

    return backpropagate


class Loop(Generic[B]):
    """Takes one optimizer step for each of `batches(epoch)`.

    An epoch must depend only on the model, the optimizer, the scaler and its own number, which is
    all that a checkpoint holds.
    """

    def __init__(
        self,
        model: nn.Module,
        optimizer: torch.optim.Optimizer,
        epochs: int,
        batches: Callable[[int], Iterator[B]],
        gradient: Gradient[B],
        rates: Rates = constant,
        scales_loss: bool = False,
        averaging: float = 0.0,
    ) -> None:
        self.model, self.optimizer, self.epochs = model, optimizer, epochs
        self.batches, self.rates = batches, rates
        self.averaged_epochs = math.ceil(averaging * epochs)  # the last ones
        self.peak_rates = [float(group["lr"]) for group in optimizer.param_groups]
        device = next(w for group in optimizer.param_groups for w in group["params"]).device
        self.scaler = GradScaler(device.type, init_scale=FIRST_SCALE, enabled=scales_loss)
        # Not a bound method: that cycle would keep the model and the pixels on the GPU afterwards.
        self.step: Callable[[B], Tensor] = partial(_eager_step, optimizer, self.scaler, gradient)

    def steps(self, epoch: int) -> Iterator[Tensor]:
        """Train one epoch, yielding each batch's loss on the device: no step waits for it."""
        applied = None
        for step, batch in enumerate(self.batches(epoch)):
            share = self.rates(epoch, step)
            if share != applied:
                self._scale_rates(share)
                applied = share
            yield self.step(batch)

    def _scale_rates(self, share: float) -> None:
        for group, peak in zip(self.optimizer.param_groups, self.peak_rates, strict=True):
            rate = peak * share
            # A CUDA graph keeps reading the one tensor that it was captured with.
            group["lr"] = group["lr"].fill_(rate) if torch.is_tensor(group["lr"]) else rate


def _eager_step(
    optimizer: torch.optim.Optimizer, scaler: GradScaler, gradient: Gradient[B], batch: B
) -> Tensor:
    optimizer.zero_grad()
    loss = gradient(batch, scaler)
    scaler.step(optimizer)  # in float16 this waits, to learn whether the gradient overflowed
    scaler.update()
    return loss


def run_epoch(steps: Iterable[Tensor], epoch: int) -> float:
    """Run an epoch and return its mean batch loss. This is its one wait for the device."""
    loss = torch.stack(list(heartbeat.over(steps))).mean().item()
    if not math.isfinite(loss):
        raise Diverged(f"the loss is {loss} in epoch {epoch + 1}")
    return loss


@torch.no_grad()
def class_scores(model: nn.Module, batches: Iterable[Tensor]) -> Tensor:
    model.eval()
    return torch.cat([model(images) for images in batches])


def predict(model: nn.Module, batches: Iterable[Tensor]) -> Indices:
    return top_classes(class_scores(model, batches))


def top_classes(scores: Tensor) -> Indices:
    if not scores.isfinite().all():
        raise Diverged("its scores are not finite")
    return scores.argmax(dim=1).cpu().numpy()
