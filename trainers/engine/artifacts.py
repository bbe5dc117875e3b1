"""Weights that pass from one job to another, as safetensors. Nothing is ever unpickled."""

from collections.abc import Mapping

import safetensors.torch
import torch
from torch import Tensor, nn

from spaces.jobs import Need
from trainers.runtime.results import JobContext, JobFailed


def copied(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Copy tensors to the CPU and make them contiguous, as safetensors needs them."""
    plain = torch.contiguous_format
    return {name: t.to("cpu", copy=True, memory_format=plain) for name, t in tensors.items()}


def under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    start = f"{prefix}."
    return {name.removeprefix(start): t for name, t in tensors.items() if name.startswith(start)}


def pack(modules: Mapping[str, nn.Module], **more: Tensor) -> bytes:
    return safetensors.torch.save(copied(nn.ModuleDict(modules).state_dict() | more))


def unpack_tensors(artifact: bytes, name: str) -> dict[str, Tensor]:
    return under(name, safetensors.torch.load(artifact))


def stored_seconds(artifact: bytes) -> float:
    """Return how long the artifact took to train."""
    return float(safetensors.torch.load(artifact).get("seconds", 0))


def unpack(artifact: bytes, name: str, into: nn.Module) -> None:
    into.load_state_dict(unpack_tensors(artifact, name))


def load_resized(module: nn.Module, tensors: Mapping[str, Tensor]) -> None:
    """Take these tensors whatever their shapes, since a model grows with its classes."""
    for name, place in module.state_dict(keep_vars=True).items():
        if name in tensors and place.shape != tensors[name].shape:
            place.data = place.new_empty(tensors[name].shape)
    module.load_state_dict(tensors, strict=False)


def require_artifact(context: JobContext, need: Need) -> bytes:
    artifact = context.artifact(need)
    if artifact is None:
        raise JobFailed(f"The {need.kind} job that it builds on failed.")
    return artifact
