"""transformers renames and splits tensors in memory, by version. In its files they never change."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from trainers.encoders.dinov2 import Dinov2
from trainers.encoders.hub import HubBackbone, quiet_transformers
from trainers.engine.artifacts import under

Tensors = dict[str, Tensor]
ADAPTER = ".lora_"  # follows the name of the layer


def is_of_transformers(model: nn.Module) -> bool:
    return hasattr(model, "save_pretrained") or isinstance(model, Dinov2)


def as_published(model: Any, tensors: Mapping[str, Tensor]) -> Tensors:
    """Return the model's tensors as `save_pretrained` writes them."""
    if isinstance(model, Dinov2):
        return dict(tensors)
    from transformers.core_model_loading import revert_weight_conversion

    return dict(revert_weight_conversion(model, dict(tensors)))


def from_published(model: Any, tensors: Mapping[str, Tensor]) -> Tensors:
    """Return those of the model's tensors that `from_pretrained` finds among these."""
    if isinstance(model, Dinov2):
        return dict(tensors)
    with quiet_transformers(), torch.random.fork_rng(devices=[]):
        loaded, report = type(model).from_pretrained(
            None,
            config=model.config,
            state_dict=dict(tensors),
            dtype=torch.float32,
            output_loading_info=True,
        )
    drawn = set(report["missing_keys"])
    return {name: tensor for name, tensor in loaded.state_dict().items() if name not in drawn}


def to_file(network: nn.Module) -> Tensors:
    """Return the network's tensors, with those of transformers' models as they are published."""

    def convert(model: nn.Module, weights: Tensors, adapters: Tensors) -> Tensors:
        plain = {name.replace(".base_layer.", "."): tensor for name, tensor in weights.items()}
        return as_published(model, plain) | _renamed(adapters, _published_layers(model))

    return _converted(network, network.state_dict(), convert)


def from_file(network: nn.Module, tensors: Tensors) -> Tensors:
    """Undo `to_file`, which another version of transformers may have served."""

    def convert(model: nn.Module, weights: Tensors, adapters: Tensors) -> Tensors:
        places = {name.replace(".base_layer.", "."): name for name in model.state_dict()}
        plain = {name.replace(".base_layer.", "."): tensor for name, tensor in weights.items()}
        found = {places[n]: t for n, t in from_published(model, plain).items() if n in places}
        layers = {published: name for name, published in _published_layers(model).items()}
        return found | _renamed(adapters, layers)

    return _converted(network, tensors, convert)


def _converted(
    network: nn.Module, tensors: Tensors, convert: Callable[[nn.Module, Tensors, Tensors], Tensors]
) -> Tensors:
    for place, backbone in network.named_modules(remove_duplicate=False):
        if isinstance(backbone, HubBackbone) and is_of_transformers(backbone.model):
            prefix = f"{place}.model"
            inside = under(prefix, tensors)
            adapters = {name: tensor for name, tensor in inside.items() if ADAPTER in name}
            weights = {name: tensor for name, tensor in inside.items() if ADAPTER not in name}
            converted = convert(backbone.model, weights, adapters)
            tensors = {n: t for n, t in tensors.items() if not n.startswith(f"{prefix}.")}
            tensors |= {f"{prefix}.{name}": tensor for name, tensor in converted.items()}
    return tensors


def _published_layers(model: nn.Module) -> dict[str, str]:
    """Return the published name of each adapted layer, unless files join it with another."""
    state = model.state_dict()
    weights = {n.replace(".base_layer.", "."): t for n, t in state.items() if ".base_layer." in n}
    published = {id(tensor): name for name, tensor in as_published(model, weights).items()}
    return {
        name.rpartition(".")[0]: published[id(tensor)].rpartition(".")[0]
        for name, tensor in weights.items()
        if id(tensor) in published
    }


def _renamed(adapters: Tensors, layers: Mapping[str, str]) -> Tensors:
    parts = ((name.partition(ADAPTER), tensor) for name, tensor in adapters.items())
    return {layers.get(layer, layer) + ADAPTER + rest: tensor for (layer, _, rest), tensor in parts}
