"""A pretrained network as `--finetune` treats it: trained whole, through adapters, or not at all.

Weights that are not trained stay out of `state_dict`, so no job or checkpoint stores them again.
"""

from collections.abc import Callable
from typing import Any, Self

import torch.nn.functional as F
from torch import Tensor, nn

from trainers.encoders.adapters import add_adapters
from trainers.encoders.backbones import Backbone

# Of features, and of a classifier's first rows. It then starts at 16 times the cosine, and one
# learning rate suits every backbone.
LENGTH = 4.0


class Finetuned(Backbone):
    """Every weight is trained."""

    network: Backbone

    def __init__(self, build: Callable[[], Backbone], width: int) -> None:
        super().__init__()
        self.width = self.pooled_width = width
        self.is_whole = False
        self._adopt(build)
        nn.Module.register_state_dict_post_hook(self, _leave_out_untrained)
        nn.Module.register_load_state_dict_pre_hook(self, _keep_untrained)

    def forward(self, images: Tensor) -> Tensor:
        return at_length(self.network(images))

    def pooled_patches(self, images: Tensor) -> list[Tensor]:
        return list(map(at_length, self.network.pooled_patches(images)))

    def train(self, mode: bool = True) -> Self:
        """Keep BatchNorm's statistics. A short run cannot recover from replacing them."""
        super().train(mode)
        for layer in self.modules():
            if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
                layer.eval()
        return self

    def pretrained_part(self) -> nn.Module:
        return self.network.pretrained_part()

    def make_whole(self) -> None:
        """Include every weight in `state_dict` from now on, as a model file needs."""
        self.is_whole = True

    def untrained(self) -> dict[str, Tensor]:
        return {name: w for name, w in self.named_parameters() if not w.requires_grad}

    def _adopt(self, build: Callable[[], Backbone]) -> None:
        self.network = build()


class Adapted(Finetuned):
    """Only adapters are trained."""

    def _adopt(self, build: Callable[[], Backbone]) -> None:
        self.network = build()
        add_adapters(self.network)


class Frozen(Finetuned):
    """A job feeds it cached features, so the network is only fetched when an image comes."""

    def forward(self, given: Tensor) -> Tensor:
        return given[:, -self.width :] if given.dim() == 2 else at_length(self._network()(given))

    def pooled_patches(self, given: Tensor) -> list[Tensor]:
        if given.dim() == 2:
            return list(given.split(self.width, dim=1))
        return list(map(at_length, self._network().pooled_patches(given)))

    def train(self, mode: bool = True) -> Self:
        return super().train(False)  # no dropout

    def make_whole(self) -> None:
        self._network()
        super().make_whole()

    def untrained(self) -> dict[str, Tensor]:
        return self.network.state_dict(prefix="network.") if hasattr(self, "network") else {}

    def _adopt(self, build: Callable[[], Backbone]) -> None:
        self.fetch = build

    def _network(self) -> Backbone:
        if not hasattr(self, "network"):
            self.network = self.fetch().requires_grad_(False).eval()
        return self.network


def at_length(features: Tensor) -> Tensor:
    return LENGTH * F.normalize(features.float())


def make_whole(model: nn.Module) -> None:
    for module in list(model.modules()):
        if isinstance(module, Finetuned):
            module.make_whole()


def _leave_out_untrained(module: Finetuned, state: dict[str, Any], prefix: str, _: Any) -> None:
    for name in () if module.is_whole else module.untrained():
        state.pop(prefix + name, None)


def _keep_untrained(module: Finetuned, state: dict[str, Any], prefix: str, *_: Any) -> None:
    for name, tensor in module.untrained().items():
        state.setdefault(prefix + name, tensor)
