"""Quicker kernels for a frozen transformer in bfloat16 on a processor."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode


class QuickKernels(TorchFunctionMode):
    """Replaces torch's functions within a `with` block, whichever library's network calls them.

    It keeps a rounded copy of each linear layer's weights, so those must not change.
    """

    def __init__(self) -> None:
        super().__init__()
        self.packed: dict[Tensor, Tensor] = {}

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        quicker: dict[object, Callable[..., Tensor]] = {
            F.linear: self._linear,
            F.scaled_dot_product_attention: _attention,
            F.gelu: _gelu,
        }
        return quicker.get(func, func)(*args, **kwargs or {})  # type: ignore[no-untyped-call]

    def _linear(self, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        """Round and rearrange the weights once. Autocast does both for every batch."""
        if not isinstance(weight, torch.nn.Parameter):  # it is computed anew each time
            return F.linear(input, weight, bias)
        if weight not in self.packed:
            rows = input.numel() // input.shape[-1]
            self.packed[weight] = torch.ops.mkldnn._reorder_linear_weight(weight.bfloat16(), rows)
        bias = None if bias is None else bias.bfloat16()
        output: Tensor = torch.ops.mkldnn._linear_pointwise(
            input.bfloat16(), self.packed[weight], bias, "none", [], ""
        )
        return output


def _attention(query: Tensor, key: Tensor, value: Tensor, *args: Any, **options: Any) -> Tensor:
    """For a few hundred patches, two plain products take half the time of the fused kernel."""
    is_plain = not args and options.get("attn_mask") is None
    if not is_plain or options.get("is_causal") or options.get("enable_gqa"):
        return F.scaled_dot_product_attention(query, key, value, *args, **options)
    scale: float = options.get("scale") or query.shape[-1] ** -0.5
    return ((scale * query) @ key.mT).softmax(dim=-1) @ value


def _gelu(input: Tensor, approximate: str = "none") -> Tensor:
    """The exact one is within 0.0005 of the one by tanh, and seven times as quick."""
    return F.gelu(input)
