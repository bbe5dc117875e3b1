"""Pretrained backbones: by name or file where a study starts, by fingerprint from then on."""

from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from spaces.errors import InputError
from spaces.experiment import TORCHVISION
from spaces.registry import BACKBONES
from trainers.data.cached_weights import keep_weights
from trainers.encoders.backbones import new_backbone
from trainers.encoders.hub import explained
from trainers.encoders.matching import Match, matches
from trainers.encoders.weights_file import read_tensors
from trainers.engine.artifacts import copied
from trainers.runtime.progress import log

MAX_BLOCKS = 40
# By the blocks in each stage, and whether those are bottlenecks.
DEEPER_RESNETS: dict[tuple[tuple[int, ...], bool], str] = {
    ((3, 4, 6, 3), False): "resnet34",
    ((3, 4, 6, 3), True): "resnet50",
    ((3, 4, 23, 3), True): "resnet101",
    ((3, 8, 36, 3), True): "resnet152",
}


def skeleton_of(backbone: str) -> nn.Module:
    with torch.device("meta"):
        return new_backbone(backbone)


def fitting(source: str, backbone: str, network: nn.Module) -> dict[str, Tensor]:
    """Return the source's tensors for a network, or refuse with the reason why they do not fit."""
    found = _load(source)
    best, *others = matches(found, network)
    if fault := best.misfit() or best.surplus():
        raise InputError(
            f"The weights {source} do not fit {backbone}: {fault}. {_remedy(found, best)}"
        )
    tensors = best.tensors()
    broken = [name for name, tensor in tensors.items() if tensor.isnan().any()]
    if broken:
        raise InputError(
            f"The weights {source} have NaN in {broken[0]}, as after a training that diverged. "
            "Give an earlier checkpoint."
        )
    rivals = [match for match in others if not match.misfit() and not match.equals(best)]
    if rivals:
        places = " and ".join(repr(match.prefix) for match in (best, *rivals))
        if best.rank() == rivals[0].rank():
            raise InputError(
                f"{source} holds different weights for {backbone} under {places}. Save the ones "
                "that you want in a file of their own."
            )
        log.info("%s holds weights under %s. The first are used.", source, places)
    if unused := best.unused():
        log.info("Not part of %s, and so not loaded: %s.", backbone, ", ".join(unused))
    return tensors


def keep(tensors: Mapping[str, Tensor]) -> str:
    """Put a backbone's tensors into the cache, and return their fingerprint."""
    return keep_weights(safetensors.torch.save(copied(tensors)))


def _remedy(found: Mapping[str, Tensor], best: Match) -> str:
    """Name the network that the weights are from, where that can be told."""
    for name in BACKBONES:
        match = matches(found, skeleton_of(name))[0]
        if not (match.misfit() or match.surplus()):
            return f"They fit --backbone {name}."
    blocks = tuple(
        sum(f"layer{stage}.{block}.conv1.weight" in best.found for block in range(MAX_BLOCKS))
        for stage in (1, 2, 3, 4)
    )
    if deeper := DEEPER_RESNETS.get((blocks, "layer1.0.conv3.weight" in best.found)):
        return f"They have the blocks of a {deeper}: try --backbone {deeper}."
    return "Give the --backbone that they were trained as, with its library's layer names."


def _load(source: str) -> dict[str, Tensor]:
    if source == TORCHVISION:
        return _from_torchvision()
    file = Path(source) if Path(source).is_absolute() else _from_hugging_face(source)
    return read_tensors(file / "model.safetensors" if file.is_dir() else file)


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

    problem = "is not a file, and its model.safetensors cannot be fetched from Hugging Face"
    with explained(f"{name!r} {problem}", "Download it, and give --weights FILE."):
        repository, _, revision = name.partition("@")
        return Path(hf_hub_download(repository, "model.safetensors", revision=revision or None))
