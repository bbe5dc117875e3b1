"""Networks from timm and transformers, built from a stored description: no download, no code."""

import inspect
import json
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from functools import lru_cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from spaces.errors import InputError
from spaces.experiment import Architecture
from trainers.encoders.backbones import Backbone
from trainers.encoders.dinov2 import Dinov2, is_plain_dinov2


class HubBackbone(Backbone):
    """Resizes its input to the side that the network works at, so tiles can stay small."""

    def __init__(self, model: nn.Module, architecture: Architecture, side: int) -> None:
        super().__init__()
        self.model, self.side, self.filter = model, side, architecture.filter
        self.width = self.pooled_width = architecture.width
        self.is_timm, self.bgr = architecture.library == "timm", architecture.bgr
        for layer in model.modules():
            if isinstance(layer, nn.MultiheadAttention) and layer.batch_first:
                layer.register_forward_pre_hook(_lay_out_by_token)

    def forward(self, images: Tensor) -> Tensor:
        return self._hidden_and_features(images)[1]

    def pooled_patches(self, images: Tensor) -> list[Tensor]:
        hidden, features = self._hidden_and_features(images)
        if not isinstance(hidden, Tensor) or hidden.dim() not in (3, 4):
            return [features] * 2
        peaks = _patches(hidden).amax(dim=1)
        # A few networks have one more layer after pooling, which changes the width.
        return [F.pad(peaks, (0, features.shape[1] - peaks.shape[1])), features]

    def pretrained_part(self) -> nn.Module:
        return self.model

    def _hidden_and_features(self, images: Tensor) -> tuple[object, Tensor]:
        """Return the last layer's output, before and after the network's own pooling."""
        if images.shape[2:] != (self.side, self.side):
            images = F.interpolate(images, (self.side, self.side), mode=self.filter, antialias=True)
        images = images.flip(1) if self.bgr else images
        return (_run_timm if self.is_timm else run_transformers)(self.model, images)


def new_model(architecture: Architecture) -> nn.Module:
    """Build the library's network with random weights, and without its classifier."""
    config = json.loads(architecture.config)
    if architecture.library == "timm":
        import timm

        # Not create_model, which would also take an address or a checkpoint's path.
        build = timm.model_entrypoint(config["architecture"])
        model: nn.Module = build(pretrained=False, num_classes=0, **config["model_args"])
        return model
    from transformers import AutoModel

    model = AutoModel.from_config(transformers_config(config), trust_remote_code=False)
    return without_dense_pooler(model.float())


def blank_model(architecture: Architecture) -> nn.Module:
    """Return a network whose weights are about to be replaced. Copying beats drawing them."""
    return deepcopy(_blank(architecture))


def predicting_model(architecture: Architecture) -> nn.Module:
    """Return a network that takes a model file's weights, and is never trained."""
    config = json.loads(architecture.config)
    if not is_plain_dinov2(config):
        return blank_model(architecture)
    with torch.random.fork_rng(devices=[]):
        return Dinov2(config)


@lru_cache(maxsize=1)
def _blank(architecture: Architecture) -> nn.Module:
    with torch.random.fork_rng(devices=[]):  # what is drawn next must not depend on this cache
        return new_model(architecture)


def transformers_config(config: dict[str, Any]) -> Any:
    """Return the configuration of the image encoder, which may be one tower of several."""
    from transformers import AutoConfig

    # An attention implementation may name a kernel on the hub, which is remote code.
    whole = AutoConfig.for_model(**config)
    encoder = getattr(whole, "vision_config", whole)
    encoder._attn_implementation = None
    if hasattr(encoder, "mask_ratio"):  # a masked autoencoder would hide most of each image
        encoder.mask_ratio = 0.0
    return encoder


def without_dense_pooler(model: Any) -> nn.Module:
    """Drop a ViT's pooler, which classification checkpoints leave untrained."""
    if hasattr(getattr(model, "pooler", None), "dense"):
        model.pooler = None
    pruned: nn.Module = model
    return pruned


@contextmanager
def quiet_transformers() -> Iterator[None]:
    from transformers.utils import logging

    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()


@contextmanager
def explained(problem: str, remedy: str = "") -> Iterator[None]:
    """Turn whatever Hugging Face's libraries raise into one message for the user."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # their errors share no base class
        from huggingface_hub.errors import GatedRepoError  # slow to import

        if isinstance(error, GatedRepoError):
            raise InputError(
                f"{problem}: it is gated. Accept its terms on its page there, and then log in with "
                "`hf auth login`, or set HF_TOKEN."
            ) from None
        cause = re.split(r"\n| \(Request ID", str(error).strip())[0] or type(error).__name__
        raise InputError(f"{problem} ({cause}). {remedy}".strip()) from None


def _lay_out_by_token(_: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """Otherwise torch copies the frozen weights of SigLIP's pooling once for every patch."""
    by_token = (tokens.transpose(0, 1).contiguous().transpose(0, 1) for tokens in inputs[:3])
    return (*by_token, *inputs[3:])


def _run_timm(model: Any, images: Tensor) -> tuple[object, Tensor]:
    hidden = model.forward_features(images)
    return hidden, model.forward_head(hidden)


def run_transformers(model: nn.Module, images: Tensor) -> tuple[object, Tensor]:
    resizes = "interpolate_pos_encoding" in inspect.signature(model.forward).parameters
    output = model(pixel_values=images, **({"interpolate_pos_encoding": True} if resizes else {}))
    features: Tensor | None = getattr(output, "pooler_output", None)
    hidden: Tensor = output.last_hidden_state
    if features is not None:
        return hidden, features.flatten(1)
    if hidden.dim() == 4:
        return hidden, hidden.mean(dim=(2, 3))
    has_class_token = hasattr(getattr(model, "embeddings", None), "cls_token")
    return hidden, hidden[:, 0] if has_class_token else hidden.mean(dim=1)


def _patches(hidden: Tensor) -> Tensor:
    """Return [image, patch, channel]. The input was square, and so is the grid of patches."""
    if hidden.dim() == 3:  # class and register tokens come first
        return hidden[:, -(math.isqrt(hidden.shape[1]) ** 2) :]
    is_channels_first = hidden.shape[2] == hidden.shape[3]
    return hidden.flatten(2).mT if is_channels_first else hidden.flatten(1, 2)
