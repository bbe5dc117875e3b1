"""The one training loop. It never asks which technique or method it is running."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, Self, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.amp.grad_scaler import GradScaler

from spaces.shared import SharedSettings
from trainers.data.dataset import Indices
from trainers.engine import graphs
from trainers.engine.scaling import new_scaler, scaling_gradients
from trainers.engine.solvers import new_optimizer
from trainers.runtime.heartbeat import heartbeat
from trainers.runtime.randomness import Stream, generator
from trainers.runtime.results import Diverged
from trainers.samplers.resampler import Batch, Order, Shuffle
from trainers.steps.parts import Parts

B = TypeVar("B")
Schedule = Callable[[Any, int], float]  # (epoch, epochs) → share of the peak learning rate


def cosine_decay(epoch: float, epochs: int) -> float:
    return (1 + math.cos(math.pi * epoch / epochs)) / 2


def constant(epoch: int, epochs: int) -> float:
    return 1.0


@dataclass(frozen=True)
class Pace:
    """How the rate moves within an epoch. By default it stays, as in the paper."""

    steps: int = 1  # in an epoch
    decays_by_step: bool = False
    warmup: float = 0.0  # share of all steps

    @classmethod
    def of(cls, settings: SharedSettings, images: int) -> Self:
        steps = math.ceil(images / settings.batch_size)
        return cls(steps, settings.solver != "sgd", settings.warmup)

    def share(self, schedule: Schedule, epoch: int, step: int, epochs: int) -> float:
        """Return the share of the peak learning rate at this step of this epoch."""
        position = epoch + min(step / self.steps, 1) if self.decays_by_step else epoch
        warming_steps = max(1, self.warmup * epochs * self.steps)
        return schedule(position, epochs) * min(1, (epoch * self.steps + step + 1) / warming_steps)


STEADY = Pace()


class Loop(Generic[B]):
    """An epoch depends only on the model, the optimizer, the scaler and its own number."""

    def __init__(
        self,
        model: nn.Module,
        optimizer: torch.optim.Optimizer,
        scaler: GradScaler,
        epochs: int,
        seed: int,
        batches: Callable[[int, np.random.Generator], Iterator[B]],
        gradient: Callable[[B], Tensor],  # leaves it in the model, scaled by `scaler`
        schedule: Schedule = cosine_decay,
        pace: Pace = STEADY,
    ) -> None:
        self.model, self.optimizer, self.epochs, self.seed = model, optimizer, epochs, seed
        self.scaler, self.batches, self.schedule, self.pace = scaler, batches, schedule, pace
        # Not a bound method: that cycle would keep the model and the pixels on the GPU afterwards.
        self.step: Callable[[B], Tensor] = partial(_eager_step, optimizer, scaler, gradient)
        self.peak_rates = [float(group["lr"]) for group in optimizer.param_groups]

    def steps(self, epoch: int) -> Iterator[Tensor]:
        """Train one epoch, yielding each batch's loss on the device: no step waits for it."""
        applied = None
        for step, batch in enumerate(
            self.batches(epoch, generator(self.seed, Stream.EPOCH, epoch))
        ):
            if (share := self.pace.share(self.schedule, epoch, step, self.epochs)) != applied:
                self._scale_rates(applied := share)
            yield self.step(batch)

    def _scale_rates(self, share: float) -> None:
        for group, peak in zip(self.optimizer.param_groups, self.peak_rates, strict=True):
            rate = peak * share
            # A CUDA graph keeps reading the one tensor that it was captured with.
            group["lr"] = group["lr"].fill_(rate) if torch.is_tensor(group["lr"]) else rate


def _eager_step(
    optimizer: torch.optim.Optimizer, scaler: GradScaler, gradient: Callable[[B], Tensor], batch: B
) -> Tensor:
    optimizer.zero_grad()
    loss = gradient(batch)
    scaler.step(optimizer)  # in float16 this waits, to learn whether the gradient overflowed
    scaler.update()
    return loss


class Training(Loop[Any]):
    """A classifier with a recipe's parts, by the shared solver on a cosine schedule."""

    def __init__(
        self,
        model: nn.Module,
        parts: Parts,
        settings: SharedSettings,
        epochs: int,
        seed: int,
        scales_loss: bool,
    ) -> None:
        resampler, view = parts.resampler, parts.resampler.view
        is_planned = type(resampler).batches is Shuffle.batches and not view.source.streams
        as_graphs = is_planned and settings.solver == "sgd" and graphs.are_wanted(view.device)
        as_graphs &= not scales_loss
        scaler = new_scaler(view.device, scales_loss)

        def batches(epoch: int, rng: np.random.Generator) -> Iterator[Batch | Order]:
            model.train()
            if parts.resampler.data.experiment.architecture:  # the built-in ones have no dropout
                torch.manual_seed(int(generator(seed, Stream.DROPOUT, epoch).integers(2**63)))
            parts.objective.begin_epoch(epoch)
            if as_graphs:
                return resampler.orders(epoch, rng)
            return view.source.ahead(resampler.batches(epoch, rng))

        def gradient(given: Batch | Order) -> Tensor:
            batch = resampler.batch(given) if isinstance(given, Order) else given
            with scaling_gradients(model, scaler):
                return parts.step(model, parts.objective, batch)

        optimizer = new_optimizer(model.parameters(), settings, view.device if as_graphs else None)
        pace = Pace.of(settings, len(view.images))
        super().__init__(model, optimizer, scaler, epochs, seed, batches, gradient, pace=pace)
        self.parts = parts
        if as_graphs:
            self.step = graphs.ReplayedStep(self.step, graphs.CudaRecorder())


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
