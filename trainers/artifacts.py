"""Weights that pass from one job to another, as safetensors. Nothing is ever unpickled."""

from collections.abc import Mapping

import safetensors.torch
from torch import nn

from spaces.experiment import Experiment
from spaces.jobs import Need, weights_of
from trainers.results import Host, JobFailed


def pack(modules: Mapping[str, nn.Module]) -> bytes:
    tensors = nn.ModuleDict(modules).state_dict()
    return safetensors.torch.save({name: t.cpu().contiguous() for name, t in tensors.items()})


def unpack(artifact: bytes, name: str, into: nn.Module) -> None:
    prefix, tensors = f"{name}.", safetensors.torch.load(artifact)
    into.load_state_dict(
        {k.removeprefix(prefix): t for k, t in tensors.items() if k.startswith(prefix)}
    )


def require_artifact(host: Host, need: Need) -> bytes:
    if (artifact := host.artifact(need)) is None:
        raise JobFailed(f"The {need.kind} job that it builds on failed.")
    return artifact


def load_pretrained(backbone: nn.Module, experiment: Experiment, host: Host) -> None:
    """Does nothing in an experiment that starts from scratch."""
    for need in weights_of(experiment):
        if need.fingerprint not in host.memo:
            host.memo[need.fingerprint] = safetensors.torch.load(require_artifact(host, need))
        backbone.load_state_dict(backbone.state_dict() | host.memo[need.fingerprint])
