"""Pretrained backbones: by name or file where a study starts, by fingerprint from then on."""

import hashlib
import pickle
import re
from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from spaces.errors import InputError
from spaces.experiment import TORCHVISION
from trainers.data.cache import building, cached_weights
from trainers.engine.artifacts import copied
from trainers.models.backbones import new_backbone

PREFIXES = ("", "module.", "backbone.", "encoder.", "model.")


def skeleton_of(backbone: str) -> nn.Module:
    with torch.device("meta"):
        return new_backbone(backbone)


def fitting(source: str, backbone: str, wanted: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return the source's tensors for those that are wanted."""
    found = _load(source)
    wanted = {name: t for name, t in wanted.items() if not name.endswith("num_batches_tracked")}
    prefix = max(PREFIXES, key=lambda prefix: sum(prefix + name in found for name in wanted))
    for name, tensor in wanted.items():
        if getattr(found.get(prefix + name), "shape", None) != tensor.shape:
            raise InputError(
                f"The weights {source} do not fit {backbone}: they lack {name} of shape "
                f"{list(tensor.shape)}. Layers must be named as in torchvision and timm."
            )
    return {name: found[prefix + name].float() for name in wanted}


def keep(tensors: Mapping[str, Tensor]) -> str:
    """Put a backbone's tensors into the cache, and return their fingerprint."""
    packed = safetensors.torch.save(copied(tensors))
    fingerprint = hashlib.sha256(packed).hexdigest()[:16]
    with building(file := cached_weights(fingerprint)) as is_ours:
        if is_ours:
            file.with_suffix(".partial").write_bytes(packed)
            file.with_suffix(".partial").replace(file)
    return fingerprint


def _load(source: str) -> dict[str, Tensor]:
    if source == TORCHVISION:
        return _from_torchvision()
    file = Path(source) if Path(source).is_absolute() else _from_hugging_face(source)
    file = file / "model.safetensors" if file.is_dir() else file
    try:
        if file.suffix == ".safetensors":
            return safetensors.torch.load_file(file)
        saved = torch.load(file, map_location="cpu", weights_only=True)
        return dict(saved.get("state_dict", saved))
    except FileNotFoundError:
        raise InputError(f"There is no weights file {file}.") from None
    except (
        OSError,
        RuntimeError,
        EOFError,
        AttributeError,
        pickle.UnpicklingError,
        SafetensorError,
    ):
        raise InputError(f"{file} is damaged, or not a state dict of plain tensors.") from None


def _from_torchvision() -> dict[str, Tensor]:
    from torchvision.models import ResNet18_Weights

    weights = ResNet18_Weights.IMAGENET1K_V1
    try:
        return dict(weights.get_state_dict(check_hash=True, weights_only=True))
    except (OSError, RuntimeError) as error:
        raise InputError(
            f"Cannot download {weights.url} ({error}). Put that file into "
            f"{torch.hub.get_dir()}/checkpoints, or give --weights FILE."
        ) from None


def _from_hugging_face(name: str) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(name, "model.safetensors"))
    except Exception as error:  # its errors share no base class
        cause = re.split(r"\n| \(Request ID", str(error).strip())[0]
        raise InputError(
            f"{name!r} is not a file, and its model.safetensors cannot be fetched from Hugging "
            f"Face ({cause}). Download it, and give --weights FILE."
        ) from None
