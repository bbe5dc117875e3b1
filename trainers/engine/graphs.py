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

from trainers.engine.batches import BatchPlan
from trainers.engine.memory import exhausted

log = logging.getLogger("search.training")
EAGER_STEPS = 3  # of each kind: they make the momentum buffers and tune the convolutions


def are_wanted(device: torch.device) -> bool:
    return device.type == "cuda" and os.environ.get("SEARCH_CUDA_GRAPHS") == "1"


@cache
def _side_stream() -> torch.cuda.Stream:
    """Return the process's one capturing stream, since cuBLAS keeps a workspace for each."""
    return torch.cuda.Stream()


class CudaRecorder:
    """Captures graphs in one pool of memory. No replay reads what another one left there."""

    def __init__(self) -> None:
        self.pool, self.stream = torch.cuda.graph_pool_handle(), _side_stream()

    def warm_up(self, step: Callable[[], Tensor]) -> Tensor:
        """Run the step on the stream that will capture it."""
        usual = torch.cuda.current_stream()
        self.stream.wait_stream(usual)
        with torch.cuda.stream(self.stream):
            loss = step()
        usual.wait_stream(self.stream)
        return loss

    def capture(self, step: Callable[[], Tensor]) -> Callable[[], Tensor]:
        """Record the step without running it, and return what runs it."""
        graph = torch.cuda.CUDAGraph()
        with (
            torch.cuda.stream(torch.cuda.current_stream()),  # a failed capture leaves its own
            torch.cuda.graph(graph, self.pool, self.stream),
        ):
            loss = step()

        def replay() -> Tensor:
            graph.replay()
            return loss.clone()

        return replay


class ReplayedStep:
    """Runs a step as one graph for each kind of batch: by size, by mixing, and by `has_tail`."""

    def __init__(self, step: Callable[[BatchPlan], Tensor], recorder: CudaRecorder) -> None:
        self.step, self.recorder = step, recorder
        self.seen: Counter[object] = Counter()
        self.graphs: dict[object, tuple[BatchPlan, Callable[[], Tensor]]] = {}
        self.has_failed = False

    def __call__(self, plan: BatchPlan) -> Tensor:
        kind = (plan.has_tail, *(tensor.shape for tensor in plan.tensors))
        self.seen[kind] += 1
        if self.has_failed:
            return self.step(plan)
        if self.seen[kind] <= EAGER_STEPS:
            return self.recorder.warm_up(lambda: self.step(plan))
        if kind not in self.graphs:
            fixed = replace(plan, tensors=tuple(tensor.clone() for tensor in plan.tensors))
            try:
                self.graphs[kind] = fixed, self.recorder.capture(lambda: self.step(fixed))
            except RuntimeError as error:
                if exhausted(error):
                    raise
                self.has_failed = True
                warn_of_eager_steps(str(error).partition("\n")[0])
                return self.step(plan)
        fixed, replay = self.graphs[kind]
        for place, tensor in zip(fixed.tensors, plan.tensors, strict=True):
            place.copy_(tensor)
        return replay()


@cache
def warn_of_eager_steps(cause: str) -> None:
    log.warning("This step cannot be a CUDA graph, so it runs eagerly: %s", cause)
