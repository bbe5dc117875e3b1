"""A whole training step as one CUDA graph: augmentation, forward, backward and the optimizer.

A small network's step is hundreds of kernels of microseconds each, and launching them takes longer
than running them. Capturing takes milliseconds, so trials have no compiled code to share.
"""

import logging
import os
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import cache

import torch
from torch import Tensor

from trainers.imbalance.resampler import Order

log = logging.getLogger("search.training")
Step = Callable[[Order], Tensor]
Capture = Callable[[Callable[[], Tensor]], Callable[[], Tensor]]
EAGER_STEPS = 3  # of each kind: they make the momentum buffers and tune the convolutions


def are_wanted(device: torch.device) -> bool:
    return device.type == "cuda" and os.environ.get("SEARCH_CUDA_GRAPHS") == "1"


def capture_on_cuda(step: Callable[[], Tensor]) -> Callable[[], Tensor]:
    """Record the step without running it, and return what runs it."""
    graph = torch.cuda.CUDAGraph()
    # After a failed capture, `graph` leaves its own stream current.
    with torch.cuda.stream(torch.cuda.current_stream()), torch.cuda.graph(graph):
        loss = step()

    def replay() -> Tensor:
        graph.replay()
        return loss.clone()

    return replay


class ReplayedStep:
    """One graph for each kind of batch: its size, whether it is mixed, whether it has a tail."""

    def __init__(self, step: Step, capture: Capture) -> None:
        self.step, self.capture = step, capture
        self.seen: Counter[object] = Counter()
        self.graphs: dict[object, tuple[Order, Callable[[], Tensor]]] = {}
        self.has_failed = False

    def __call__(self, order: Order) -> Tensor:
        kind = (order.has_tail, *(tensor.shape for tensor in order.tensors))
        self.seen[kind] += 1
        if self.has_failed or self.seen[kind] <= EAGER_STEPS:
            return self.step(order)
        if kind not in self.graphs:
            fixed = replace(order, tensors=tuple(tensor.clone() for tensor in order.tensors))
            try:
                self.graphs[kind] = fixed, self.capture(lambda: self.step(fixed))
            except RuntimeError as error:
                self.has_failed = True
                _warn_once(str(error).partition("\n")[0])
                return self.step(order)
        fixed, replay = self.graphs[kind]
        for place, tensor in zip(fixed.tensors, order.tensors, strict=True):
            place.copy_(tensor)
        return replay()


@cache
def _warn_once(cause: str) -> None:
    log.warning("This step cannot be a CUDA graph, so it runs eagerly: %s", cause)
