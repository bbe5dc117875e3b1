"""The device that a job trains on, and the precision it trains in."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Self, TypeVar

import numpy as np
import torch

from spaces.experiment import Precision

M = TypeVar("M", bound=torch.nn.Module)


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
    before = torch.get_num_threads()
    with torch.random.fork_rng(devices=[]):
        configure_device(device, threads)
        try:
            yield
        finally:
            torch.set_num_threads(before)


def _keep_freed_memory() -> None:
    """Stop glibc from returning large tensors to the kernel, only to fault them in again."""
    trim_threshold, mmap_max = -1, -4  # from malloc.h
    for option, value in ((mmap_max, 0), (trim_threshold, 2**31 - 1)):
        ctypes.CDLL(None).mallopt(option, value)


def upload(array: np.ndarray, device: torch.device) -> torch.Tensor:
    """Send an array to the device without waiting for it. Floats become float32."""
    values = torch.from_numpy(array.astype(np.float32) if array.dtype == np.float64 else array)
    staged = values.pin_memory() if device.type == "cuda" else values
    return staged.to(device, non_blocking=True)


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    dtype: torch.dtype = torch.float32

    @classmethod
    def choose(cls, device: str, precision: Precision) -> Self:
        """Choose bfloat16 where it is asked for and the device has it, and else float32."""
        if torch.device(device).type == "cuda":
            mixed = precision != "float32" and torch.cuda.is_bf16_supported(
                including_emulation=False
            )
        else:
            mixed = precision == "bfloat16" and torch.cpu._is_avx512_bf16_supported()
        return cls(torch.device(device), torch.bfloat16 if mixed else torch.float32)

    def autocast(self) -> AbstractContextManager[object]:
        if self.dtype == torch.float32:
            return nullcontext()
        return torch.autocast(self.device.type, self.dtype)

    def place(self, model: M) -> M:
        model.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        return model

    def laid_out(self, images: torch.Tensor) -> torch.Tensor:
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
