"""The trainings of one job, in order, and the checkpoint from which another process resumes them.

A resumed job runs its code again from the top. Each training then skips the epochs that the
checkpoint covers and takes its state from there, so no method needs code of its own to resume.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import safetensors.torch
import torch
from torch import Tensor
from torch.amp.grad_scaler import GradScaler

from trainers.engine.artifacts import copied, under
from trainers.engine.loop import Loop, run_epoch
from trainers.runtime.results import JobContext, Progress

FORMAT = 1  # raise it when an older checkpoint would resume wrongly; the job then starts over
Tensors = dict[str, Tensor]


class CheckpointedRun:
    def __init__(self, context: JobContext) -> None:
        self.context = context
        self.epochs = 0  # of all the trainings together, as far as they are known
        self.saved = _read(context.checkpoint)
        self.started = time.perf_counter()
        self.done = 0
        self.finished: Tensors = {}

    @property
    def seconds(self) -> float:
        """Return the training time so far, including what led up to the checkpoint."""
        return time.perf_counter() - self.started

    @contextmanager
    def paused(self) -> Iterator[None]:
        before = self.seconds
        yield
        self.started += self.seconds - before

    def charge(self, seconds: float) -> None:
        """Count work that it was spared only because of what its process did before."""
        self.started -= seconds

    def train(
        self,
        training: Loop[Any],
        accuracy: Callable[[], float] | None = None,
        objective: Callable[[int], float | None] = lambda epoch: None,
        keeps_best: bool = True,
    ) -> None:
        """Train, and keep the last epoch. With `accuracy`, keep the best (the later on a tie).

        `objective` gives an epoch's point on the learning curve, if it has one. Without
        `keeps_best`, `accuracy` is called only for what else it does, such as LIMIT's new rows.
        A training that averages its last epochs keeps their mean instead.
        """
        name, model = f"from{self.done}", training.model
        self.epochs = max(self.epochs, self.done + training.epochs)
        saved = under(name, self.saved)
        skipped = min(training.epochs, int(self.saved["epochs_done"]) - self.done) if saved else 0
        if saved:
            # The clock stands where it did at this training's end, or at the checkpoint.
            self.started = time.perf_counter() - float(saved.get("seconds", self.saved["seconds"]))
            model.load_state_dict(under("model", saved))
            _restore(training.optimizer, under("optimizer", saved))
            _restore_scaler(training.scaler, under("scaler", saved))
        best, best_accuracy = under("best", saved), float(saved.get("best_accuracy", 0))
        self.done += skipped

        def checkpoint() -> bytes:
            state = _named("model", model.state_dict()) | _named("best", best)
            state |= _named("optimizer", _state_of(training.optimizer))
            state |= _named("scaler", _numbers(**training.scaler.state_dict()))
            state |= _numbers(best_accuracy=best_accuracy)
            position = _numbers(format=FORMAT, epochs_done=self.done, seconds=self.seconds)
            return safetensors.torch.save(self.finished | copied(_named(name, state)) | position)

        for epoch in range(skipped, training.epochs):
            loss = run_epoch(training.steps(epoch), epoch)
            if accuracy:
                reached = accuracy()
                if keeps_best and not training.averaged_epochs and reached >= best_accuracy:
                    best, best_accuracy = copied(model.state_dict()), reached
            averaged = epoch + 1 - (training.epochs - training.averaged_epochs)
            if averaged > 0:
                best = _running_mean(best, copied(model.state_dict()), averaged)
            self.done += 1
            progress = Progress(self.done, self.epochs, loss, objective(epoch))
            self.context.epoch_done(progress, checkpoint)
        if best:
            model.load_state_dict(best)
        if training.epochs:
            ended = _named("model", copied(model.state_dict())) | _numbers(seconds=self.seconds)
            self.finished |= _named(name, ended)


def _running_mean(mean: Tensors, latest: Tensors, count: int) -> Tensors:
    """Average the weights and BatchNorm's statistics (Izmailov et al., UAI 2018)."""
    return {
        name: mean[name].lerp(tensor, 1 / count) if mean and tensor.is_floating_point() else tensor
        for name, tensor in latest.items()
    }


def _read(checkpoint: bytes | None) -> Tensors:
    tensors = safetensors.torch.load(checkpoint) if checkpoint else {}
    return tensors if tensors.get("format") == FORMAT else {}


def _state_of(optimizer: torch.optim.Optimizer) -> Tensors:
    state = optimizer.state_dict()["state"]
    return {f"{index}.{key}": value for index in state for key, value in state[index].items()}


def _restore(optimizer: torch.optim.Optimizer, saved: Tensors) -> None:
    weights = [weight for group in optimizer.param_groups for weight in group["params"]]
    state: dict[int, dict[str, Any]] = defaultdict(dict)
    for name, value in saved.items():
        index, key = name.split(".")
        weight = weights[int(index)]
        # In the weight's own memory layout, on which speed and rounding depend.
        is_per_weight = value.dim() and value.shape == weight.shape
        state[int(index)][key] = torch.empty_like(weight).copy_(value) if is_per_weight else value
    optimizer.load_state_dict(optimizer.state_dict() | {"state": state})


def _restore_scaler(scaler: GradScaler, saved: Tensors) -> None:
    """Restore the loss scale, if both the checkpoint and this training are in float16."""
    state = scaler.state_dict()
    scaler.load_state_dict({key: type(now)(saved.get(key, now)) for key, now in state.items()})


def _numbers(**numbers: float) -> Tensors:
    return {name: torch.tensor(number, dtype=torch.float64) for name, number in numbers.items()}


def _named(prefix: str, tensors: Mapping[str, Tensor]) -> Tensors:
    return {f"{prefix}.{name}": tensor for name, tensor in tensors.items()}
