"""The device that a job trains on, and the precision it trains in."""

import ctypes
import platform
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import numpy as np
import torch
from torch import Tensor

from spaces.experiment import Precision

M = TypeVar("M", bound=torch.nn.Module)
VOLTA, AMPERE = 7, 8  # the first compute capabilities with tensor cores, and with bfloat16
MAPPED_BYTES = 2**25  # a tensor of this size stays off the heap, where it would leave large gaps


def count_gpus() -> int:
    """Count the GPUs that CUDA_VISIBLE_DEVICES lets this process use."""
    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def configure_device(device: str, threads: int) -> None:
    """Set this process up for training on `device`."""
    torch.set_num_threads(threads)
    if torch.device(device).type == "cuda":
        torch.cuda.set_device(torch.device(device).index or 0)
        torch.backends.cudnn.benchmark = True
    elif platform.libc_ver()[0] == "glibc":
        _keep_freed_memory()


@contextmanager
def training_on(device: str, threads: int) -> Iterator[None]:
    """Train in a user's own process, and give it back its thread count and its random numbers."""
    before, was_tuning = torch.get_num_threads(), torch.backends.cudnn.benchmark
    gpus = [torch.device(device).index or 0] if torch.device(device).type == "cuda" else []
    with torch.random.fork_rng(devices=gpus):
        configure_device(device, threads)
        try:
            yield
        finally:
            torch.set_num_threads(before)
            torch.backends.cudnn.benchmark = was_tuning


def seed_torch(seed: int, device: torch.device) -> None:
    """Seed the host and this device. `torch.manual_seed` would reseed a user's other GPUs too."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(seed)


def _keep_freed_memory() -> None:
    """Stop glibc from returning tensors to the kernel, only to fault them in again."""
    trim_threshold, mmap_threshold = -1, -3  # from malloc.h
    for option, value in ((mmap_threshold, MAPPED_BYTES), (trim_threshold, 2**31 - 1)):
        ctypes.CDLL(None).mallopt(option, value)


def release_memory(device: str) -> None:
    """Give back what this process has freed but kept for reuse."""
    if torch.device(device).type == "cuda":
        torch.cuda.empty_cache()
    elif platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def _processor_has_bfloat16() -> bool:
    is_allowed = torch.backends.cpu.get_cpu_capability() == "AVX512"  # see ATEN_CPU_CAPABILITY
    return is_allowed and bool(torch.cpu._is_avx512_bf16_supported())


@contextmanager
def _without_tf32() -> Iterator[None]:
    cudnn: Any = torch.backends.cudnn
    before, cudnn.conv.fp32_precision = cudnn.conv.fp32_precision, "ieee"
    try:
        yield
    finally:
        cudnn.conv.fp32_precision = before


def upload(array: np.ndarray, device: torch.device) -> Tensor:
    """Send an array to the device without waiting for it. Floats become float32."""
    values = torch.from_numpy(array.astype(np.float32) if array.dtype == np.float64 else array)
    staged = values.pin_memory() if device.type == "cuda" else values
    return staged.to(device, non_blocking=True)


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    dtype: torch.dtype = torch.float32

    @classmethod
    def choose(cls, device: str, precision: Precision, float16: bool = True) -> Self:
        """Choose 16 bits where they are asked for and the device is fast in them."""
        chosen, dtype = torch.device(device), torch.float32
        if chosen.type != "cuda":
            if precision == "mixed" and _processor_has_bfloat16():
                dtype = torch.bfloat16
        elif precision != "float32":
            if (generation := torch.cuda.get_device_capability(chosen)[0]) >= AMPERE:
                dtype = torch.bfloat16
            elif generation >= VOLTA and float16:
                dtype = torch.float16
        return cls(chosen, dtype)

    @property
    def scales_loss(self) -> bool:
        return self.dtype == torch.float16

    def autocast(self) -> AbstractContextManager[object]:
        if self.dtype == torch.float32:
            return self.full_float32()
        return torch.autocast(self.device.type, self.dtype)

    def run(self, network: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
        """Run a network in this precision, and return float32: cosines and margins need it."""
        with self.autocast():
            return network(inputs).float()

    def full_float32(self) -> AbstractContextManager[object]:
        """Where float32 was chosen, keep a GPU's convolutions from rounding it to TF32."""
        is_at_risk = self.device.type == "cuda" and self.dtype == torch.float32
        return _without_tf32() if is_at_risk else nullcontext()

    def place(self, model: M) -> M:
        model.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        return model

    def laid_out(self, images: Tensor) -> Tensor:
        """Lay images out channels last, as the weights are. ONNX has no layouts."""
        if torch.onnx.is_in_onnx_export():
            return images
        return images.contiguous(memory_format=torch.channels_last)

    def describe(self) -> dict[str, str | int]:
        on_gpu = self.device.type == "cuda"
        return {
            "device": torch.cuda.get_device_name(self.device) if on_gpu else self.device.type,
            "dtype": str(self.dtype).removeprefix("torch."),
            "threads": torch.get_num_threads(),
            "torch": str(torch.__version__),
        }
