"""Pixels for the device: all of them kept there if they fit, else streamed from the cache."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch
from torch import Tensor

from trainers.data.dataset import Images
from trainers.encoders.features import Features
from trainers.engine.hardware import upload

T = TypeVar("T")
GPU_SHARE = 0.25  # of its memory; the model and other slots need the rest
CPU_BYTES = 2**28  # beyond this, workers share the operating system's cache of the files
PREFETCHED_BATCHES = 3


def fits(images: Images, device: torch.device) -> bool:
    if device.type != "cuda":
        return images.nbytes <= CPU_BYTES
    reusable = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return images.nbytes <= GPU_SHARE * (torch.cuda.mem_get_info(device)[0] + reusable)


class PixelSource:
    def __init__(self, images: Images, device: torch.device) -> None:
        self.images, self.device = images, device
        self.streams = not fits(images, device)
        # Indices belong here, so that reading them never waits for the device.
        self.index_device = torch.device("cpu") if self.streams else device
        if not self.streams:
            self.pixels = torch.cat([torch.from_numpy(part).to(device) for part in images.chunks()])

    def __getitem__(self, indices: Tensor) -> Tensor:
        """Return these images as uint8 [image, row, column, RGB]."""
        if not self.streams:
            return self.pixels.index_select(0, indices)
        return upload(self.images.take(indices.numpy()).pixels, self.device)

    def ahead(self, batches: Iterator[T]) -> Iterator[T]:
        """Yield the batches. While streaming, a thread makes the next ones during each step."""
        return _prefetched(batches) if self.streams else batches


class FeatureSource(PixelSource):
    """A frozen backbone's features in place of pixels. They are small, so all are on the device."""

    def __init__(self, features: Features, device: torch.device) -> None:
        self.streams, self.index_device = False, device
        self.features = torch.from_numpy(features).to(device)

    def __getitem__(self, indices: Tensor) -> Tensor:
        return self.features.index_select(0, indices)


def _prefetched(batches: Iterator[T]) -> Iterator[T]:
    with ThreadPoolExecutor(1) as thread:
        coming = deque(thread.submit(next, batches, None) for _ in range(PREFETCHED_BATCHES))
        while (batch := coming.popleft().result()) is not None:
            coming.append(thread.submit(next, batches, None))
            yield batch
