"""A GPU that is not there: tensors on a second device that compute on the CPU by CUDA's rules.

    with pretend_gpu() as faults:
        train(digits(), DEVICE, method="s3c")

Importing this registers a backend for the whole process, so give its tests a process of their own.
"""

import sys
import traceback
from contextlib import contextmanager
from unittest.mock import patch

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

_setup_privateuseone_for_python_backend("pretend")
DEVICE = "pretend:0"
aten, GPU, CPU = torch.ops.aten, torch.device(DEVICE), torch.device("cpu")
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
WAITING = {aten._local_scalar_dense, aten.nonzero, aten.equal, aten.masked_select, aten.bincount}
WAITING |= {aten._linalg_check_errors, aten._unique2}
faults = set()  # what a GPU would compute, but slowly or only with a compiler


def note(fault, only_in_a_step=False):
    ours = [
        (frame.f_code, line)
        for frame, line in traceback.walk_stack(sys._getframe())
        if frame.f_globals.get("__name__", "").startswith("trainers.")
    ]
    if not only_in_a_step or any(code.co_name == "steps" for code, _ in ours):
        faults.add(" ".join([fault, *(f"at {code.co_filename}:{line}" for code, line in ours[:1])]))


class OnGpu(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, host):
        return torch.Tensor._make_wrapper_subclass(
            cls, host.shape, host.stride(), host.storage_offset(), dtype=host.dtype, device=GPU
        )

    def __init__(self, host):
        self.host = host

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        return dispatch(func, args, kwargs or {})

    def __repr__(self):
        return f"OnGpu({self.host})"

    def tolist(self):
        return self.cpu().tolist()

    def numpy(self):
        raise TypeError("can't convert cuda:0 device type tensor to numpy")

    def __deepcopy__(self, memo):
        copy = self.detach().clone().requires_grad_(self.requires_grad)
        copy.__dict__.update({k: v for k, v in vars(self).items() if k != "host"})
        return memo.setdefault(id(self), copy)

    @property
    def data(self):
        return self.detach()

    @data.setter
    def data(self, other):
        torch.Tensor.data.__set__(self, other)
        self.host = other.host


def map_tensors(function, value):
    """Like torch's `tree_map`, which would take longer than the operators do."""
    if isinstance(value, torch.Tensor):
        return function(value)
    if type(value) in (list, tuple):
        return type(value)([map_tensors(function, inner) for inner in value])
    if type(value) is dict:
        return {key: map_tensors(function, inner) for key, inner in value.items()}
    return value


def dispatch(func, args, kwargs):
    op, tensors = func.overloadpacket, []
    map_tensors(tensors.append, (args, kwargs))
    there = [t for t in tensors if isinstance(t, OnGpu)]
    target = kwargs.get("device") or (GPU if there else CPU)
    if not there and target.type != GPU.type:
        return func(*args, **kwargs)
    here = [t for t in tensors if not isinstance(t, OnGpu)]
    if op in (aten.copy_, aten._to_copy):
        is_blocking = not (kwargs.get("non_blocking") or args[2:] == (True,))
        if (here or target.type == "cpu") and is_blocking:
            note("a step waits for a copy", only_in_a_step=True)
    elif op in INDEXING and isinstance(args[0], OnGpu):  # CPU indices are allowed
        if here or any(t.dtype == torch.bool for t in there[1:]):
            note("a step waits for an index", only_in_a_step=True)
    elif any(t.dim() for t in here) or (here and here[0] is args[0] and func._schema.is_mutable):
        raise RuntimeError(f"Expected all tensors to be on the same device, in {func}")
    if kwargs.get("generator") and kwargs["generator"].device.type != GPU.type:
        raise RuntimeError("Expected a 'cuda' device type for generator but found 'cpu'")
    if op in WAITING:
        note(f"a step waits for {op.__name__}", only_in_a_step=True)
    if op is aten.bmm and args[0].shape[2] == 1:
        note("an outer-product bmm is a Triton kernel, which needs a C compiler")
    owner = {id(t.host): t for t in there} | {id(t): t for t in here}
    args, kwargs = map_tensors(lambda t: t.host if isinstance(t, OnGpu) else t, (args, kwargs))
    result = func(*args, **kwargs | ({"device": CPU} if "device" in kwargs else {}))

    def wrap(t):
        if func._schema.is_mutable and id(t) in owner:
            own = owner[id(t)]
            if isinstance(own, OnGpu) and (own.shape, own.stride()) != (t.shape, t.stride()):
                with torch.utils._mode_utils.no_dispatch():  # squeeze_ and the like
                    torch.Tensor.data.__set__(own, OnGpu(t))
            return own
        return OnGpu(t) if target.type == GPU.type else t

    return map_tensors(wrap, result)


class _Operators(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        return dispatch(func, args, kwargs or {})


class _Constructors(TorchFunctionMode):
    """`torch.tensor(…, device=…)` and list or numpy indices go past the dispatcher's modes."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        if func in (torch.tensor, torch.as_tensor) and (device := kwargs.pop("device", None)):
            return func(*args, **kwargs).to(device)
        if func is torch.Tensor.__getitem__ and type(args[1]).__name__ in ("list", "ndarray"):
            args = (args[0], torch.as_tensor(args[1]))
        if func is torch.Tensor.__getitem__ and isinstance(args[1], tuple):
            args = (args[0], tuple(torch.tensor(i) if isinstance(i, list) else i for i in args[1]))
        return func(*args, **kwargs)


@contextmanager
def pretend_gpu():
    """Give the set of faults that did not raise. It fills as the block runs."""
    faults.clear()
    with (
        patch.object(torch.__future__, "_overwrite_module_params_on_conversion", True),
        patch("trainers.encoders.source._prefetched", iter),  # modes are per thread
        torch.autograd.set_multithreading_enabled(False),
        _Constructors(),
        _Operators(),
    ):
        yield faults
