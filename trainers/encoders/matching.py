"""Find a network's tensors in a checkpoint, under whatever keys and prefix they were saved."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from trainers.encoders.tensor_names import as_published, from_published, is_of_transformers

Conversion = Callable[[Mapping[str, Tensor]], dict[str, Tensor]]
# Of several networks in one file, the one under the first of these prefixes is used.
PREFERRED = tuple(
    wrapper + prefix
    for wrapper in ("state_dict.", "")
    for prefix in ("", "module.", "backbone.", "encoder.", "model.")
)
# A moving average of the trained network, such as MoCo's key encoder.
FOLLOWER = re.compile(r"(?<![a-z])(k|key|momentum|ema|teacher|target)(?![a-z])", re.IGNORECASE)
# torch.compile, activation checkpointing and FSDP can wrap a layer at any depth.
WRAPPERS = re.compile(r"\b(_orig_mod|_checkpoint_wrapped_module|_fsdp_wrapped_module)\.")
# These decide no feature: classifiers, counters, and what only pretraining reads.
IDLE = re.compile(
    r"(head|classifier|fc)\b.*|.*\b(num_batches_tracked|total_ops|total_params|mask_token)"
)
# These decide the features, though a network may have no layer of their kind.
OPTIONAL_PARTS = {"cls_token", "dist_token", "reg_token", "register_tokens", "pos_embed"}
OPTIONAL_PARTS |= {"norm_pre", "pre_layrnorm", "attnpool", "attn_pool"}


@dataclass(frozen=True)
class Match:
    """What a checkpoint has under one prefix, beside what the network needs."""

    prefix: str
    found: Mapping[str, Tensor]  # without the prefix
    wanted: Mapping[str, Tensor]  # by their names in the checkpoint
    convert: Conversion  # those to the network's
    computed: frozenset[str]  # buffers that the network makes itself, and older versions saved

    def tensors(self) -> dict[str, Tensor]:
        return self.convert({name: self.found[name].float() for name in self.wanted})

    def equals(self, other: "Match") -> bool:
        others = other.tensors()
        return all(tensor.equal(others[name]) for name, tensor in self.tensors().items())

    def rank(self) -> tuple[int, ...]:
        """Return a key that sorts the best match first."""
        return (
            sum(name not in self.found for name in self.wanted),
            sum(map(bool, map(self._fault, self.wanted))),
            (*PREFERRED, self.prefix).index(self.prefix),
            bool(self.surplus()),
            bool(FOLLOWER.search(self.prefix)),
            not self.prefix.startswith("state_dict."),
        )

    def misfit(self) -> str | None:
        """Say what the network needs and does not get."""
        if not self.found.keys() & self.wanted.keys():
            given, needed = next(iter(self.found), "no tensor"), next(iter(self.wanted))
            return f"no layer has the right name (they begin with {given}, and it with {needed})"
        return next(filter(None, map(self._fault, self.wanted)), None)

    def surplus(self) -> str | None:
        """Say which of the backbone's tensors the network has no place for."""
        kinds = set(map(_kind, self.wanted)) | OPTIONAL_PARTS
        left = [name for name in self._left() if _kind(name) in kinds and not IDLE.fullmatch(name)]
        if not left:
            return None
        more = f" and {len(left) - 1} more of their tensors" if left[1:] else ""
        return f"it has no place for {left[0]}{more}"

    def unused(self) -> list[str]:
        """Name the layers beside the backbone, such as a classifier."""
        layers = {name.partition(".")[0] for name in self.wanted}
        beside = (name.partition(".")[0] for name in self._left())
        return [name for name in dict.fromkeys(beside) if name not in layers]

    def _left(self) -> list[str]:
        return [
            name
            for name, tensor in self.found.items()
            if name not in self.wanted and name not in self.computed and tensor.is_floating_point()
        ]

    def _fault(self, name: str) -> str | None:
        shape = list(self.wanted[name].shape)
        tensor = self.found.get(name)
        if tensor is None:
            return f"they lack {name} of shape {shape}"
        if tensor.is_meta or tensor.is_quantized or tensor.layout != torch.strided:
            return f"their {name} is quantised, sparse or without values"
        if list(tensor.shape) != shape:
            return f"their {name} has the shape {list(tensor.shape)}, and it needs {shape}"
        return None


def matches(checkpoint: Mapping[str, Tensor], network: nn.Module) -> list[Match]:
    """List the places where the network may be in a checkpoint, the best first."""
    found = {WRAPPERS.sub("", name): tensor for name, tensor in checkpoint.items()}
    state = {n: t for n, t in network.state_dict().items() if not n.endswith("num_batches_tracked")}
    computed = frozenset(name for name, _ in network.named_buffers())

    def from_its_files(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return {name: t for name, t in from_published(network, tensors).items() if name in state}

    namings: list[tuple[dict[str, Tensor], Conversion]] = [(state, dict)]
    if is_of_transformers(network):
        namings.append((as_published(network, state), from_its_files))
    listed = []
    for wanted, convert in namings:
        prefixes = (key.removesuffix(n) for key in found for n in wanted if key.endswith(n))
        for prefix in dict.fromkeys(["", *prefixes]):
            under = {k.removeprefix(prefix): t for k, t in found.items() if k.startswith(prefix)}
            listed.append(Match(prefix, under, wanted, convert, computed))
    return sorted(listed, key=Match.rank)


def _kind(name: str) -> str:
    """Return a tensor's top-level layer without its number: `layer` for `layer4.2.bn1.bias`."""
    return name.partition(".")[0].rstrip("0123456789")
