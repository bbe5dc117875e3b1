"""Which device each local worker trains on."""

import os
from collections.abc import Sequence
from itertools import cycle, islice

from search.execution.machine import free_bytes
from search.planning.capacity import count_fitting
from search.render.formatting import as_size
from search.render.terminal import say
from spaces.errors import InputError

# Each worker holds a copy of torch and of the data.
MAX_DEFAULT_CPU_WORKERS = 8
MAX_WORKERS = 256


def assign_devices(
    request: str, *, workers: int | None = None, slots: int | None = None
) -> list[str]:
    """Return each worker's device. By default there is one worker for each GPU or CPU core."""
    if workers == 0 and request == "auto":
        return []  # without importing torch to look for GPUs

    devices = find_devices(request)
    if workers is None:
        default = min(_count_cores(), MAX_DEFAULT_CPU_WORKERS) if devices == ["cpu"] else 1
        workers = len(devices) * (slots or default)
    if workers > MAX_WORKERS:
        raise InputError(f"One process runs at most {MAX_WORKERS} workers, not {workers}.")
    return list(islice(cycle(devices), workers))


def memory_to_share(devices: Sequence[str], asked: int | None) -> int | None:
    """Return the free bytes that limit CPU workers, unless their number was asked for."""
    return free_bytes() if asked is None and set(devices) == {"cpu"} else None


def say_shortage(workers: int, bytes_each: int, free: int) -> None:
    room = f"A trial may take {as_size(bytes_each)} of memory, and {as_size(free)} are free"
    fitting = count_fitting(workers, bytes_each, free)
    if not fitting:
        say(f"Warning: {room}. Lower batch_size with --set, or lower --image-size.")
    elif fitting < workers:
        say(f"{room}, so such trials train {fitting} at a time.")


def find_devices(request: str) -> list[str]:
    if request == "cpu":
        return ["cpu"]
    gpus = [f"cuda:{index}" for index in range(_count_gpus())]
    if request == "auto":
        return gpus or ["cpu"]
    if not gpus:
        raise InputError(
            f"--device {request} needs a GPU, and PyTorch sees none. "
            "Check the driver and CUDA_VISIBLE_DEVICES, or use --device cpu."
        )
    if request == "cuda":
        return gpus
    if request not in gpus:
        raise InputError(f"There is no {request}. The visible GPUs are: {', '.join(gpus)}.")
    return [request]


def _count_gpus() -> int:
    from trainers.engine.hardware import count_gpus  # imports torch

    return count_gpus()


def _count_cores() -> int:
    if hasattr(os, "sched_getaffinity"):  # the cores granted by Slurm or taskset; Linux only
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
