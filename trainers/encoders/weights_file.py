"""Read every tensor in a weights file, without running any code that the file names."""

import pickletools
import warnings
import zipfile
from _compat_pickle import IMPORT_MAPPING, NAME_MAPPING
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import safetensors.torch
import torch
from torch import Tensor
from torch.serialization import MAGIC_NUMBER, safe_globals

from spaces.errors import InputError

REMEDY = "Save the weights alone, with torch.save(model.state_dict(), FILE)."
LEGACY_PICKLES = 4  # torch before 1.6 wrote three small ones, and then the checkpoint
PLAIN = ("_", "builtins.", "collections.OrderedDict", "torch.")  # not worth naming in an error
BLOCKED_MODULES = ("os", "posix", "nt", "sys")  # torch takes no stand-in for these


class _StandIn:
    """Takes the place of every class and function that torch does not trust."""

    def __new__(cls, *_: object) -> Any:
        # The one type that torch will both fill as a dict and hand any state to.
        inert: Counter[object] = Counter()
        vars(inert)["__setstate__"] = lambda state: None
        return inert


def read_tensors(file: Path) -> dict[str, Tensor]:
    """Name each tensor by the keys that lead to it, as in `state_dict.module.conv1.weight`."""
    try:
        with file.open("rb") as opened:
            start = opened.read(64)
            is_pickled = start.startswith((b"PK", b"\x80")) and start[8:9] != b"{"
            saved = _unpickled(file, opened) if is_pickled else _from_safetensors(file, start)
    except FileNotFoundError:
        raise InputError(f"There is no weights file {file}.") from None
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror or error}.") from None
    return dict(_tensors_in(saved, (), set()))


def _from_safetensors(file: Path, start: bytes) -> dict[str, Tensor]:
    if start[8:9] == b"{":
        try:
            return safetensors.torch.load_file(file)
        except safetensors.SafetensorError:
            raise _damaged(file) from None
    if start.startswith(b"version https://git-lfs"):
        raise InputError(f"{file} is only a Git LFS pointer. Fetch the weights: git lfs pull.")
    if start.lstrip().startswith(b"<"):
        raise InputError(f"{file} is a web page, and not the weights. Download them again.")
    if not start:
        raise InputError(f"{file} is empty. Copy or download it again.")
    raise InputError(f"{file} is not a state dict from torch.save, nor a safetensors file.")


def _unpickled(file: Path, opened: IO[bytes]) -> object:
    names = _names_in(file, opened)
    if blocked := [name for name in names if name.partition(".")[0] in BLOCKED_MODULES]:
        raise InputError(f"{file} asks to run {min(blocked)}, and code is never run. {REMEDY}")
    opened.seek(0)
    saved, failure = None, None
    try:
        stand_ins = safe_globals([(_StandIn, name) for name in names])
        with stand_ins, warnings.catch_warnings(action="ignore"):
            saved = torch.load(opened, map_location="cpu", weights_only=True)
    except Exception as error:  # what a pickle can raise has no limit
        failure = error
    if any(_tensors_in(saved, (), set())):
        return saved
    if any(name.startswith("torch.nn.modules.") for name in names):
        raise InputError(f"{file} is a whole pickled model, whose code is never run. {REMEDY}")
    if failure is None:
        raise InputError(f"{file} holds no torch tensors. {REMEDY}")
    if isinstance(failure, RuntimeError | EOFError | OSError):
        raise _damaged(file)
    objects = sorted(name for name in names if not name.startswith(PLAIN))
    raise InputError(
        f"{file} holds Python objects that cannot be read without running their code "
        f"({', '.join(objects) or type(failure).__name__}). {REMEDY}"
    )


def _names_in(file: Path, opened: IO[bytes]) -> set[str]:
    """List the classes and functions that a file names. torch lists them only for zip files."""
    opened.seek(0)
    is_zip = opened.read(2) == b"PK"
    opened.seek(0)
    try:
        if is_zip:
            pickles: list[bytes | IO[bytes]] = [_pickle_in(file, zipfile.ZipFile(opened))]
        elif MAGIC_NUMBER not in [arg for _, arg, _ in pickletools.genops(opened)]:
            raise InputError(f"{file} is a pickle, but not one that torch.save wrote. {REMEDY}")
        else:
            pickles = [opened] * (LEGACY_PICKLES - 1)
        steps = [(op.name, arg) for one in pickles for op, arg, _ in pickletools.genops(one)]
    except InputError:
        raise
    except (ValueError, zipfile.BadZipFile):
        raise _damaged(file) from None
    if any(step in ("FRAME", "MEMOIZE") for step, _ in steps):
        raise InputError(
            f"{file} was saved with a pickle_protocol above 3, which torch cannot read without "
            f"running code. {REMEDY}"
        )
    return {name for step, arg in steps if step == "GLOBAL" for name in _spellings(str(arg))}


def _spellings(pickled: str) -> set[str]:
    """Return a pickled name as saved, which is Python 2's, and as torch may translate it."""
    module, _, name = pickled.partition(" ")
    today = NAME_MAPPING.get((module, name), (IMPORT_MAPPING.get(module, module), name))
    return {f"{module}.{name}", ".".join(today)}


def _pickle_in(file: Path, archive: zipfile.ZipFile) -> bytes:
    members = {name.partition("/")[2]: archive.getinfo(name) for name in archive.namelist()}
    if "constants.pkl" in members:
        raise InputError(f"{file} is a TorchScript program, and code is never run. {REMEDY}")
    if "data.pkl" not in members:
        raise InputError(f"{file} is a zip archive that torch.save did not write. Unpack it.")
    del members["data.pkl"].CRC  # torch can be told to write none, and checks none
    return archive.read(members["data.pkl"])


def _damaged(file: Path) -> InputError:
    return InputError(f"{file} is damaged or cut off. Copy or download it again.")


def _tensors_in(
    saved: object, keys: tuple[object, ...], seen: set[int]
) -> Iterator[tuple[str, Tensor]]:
    if isinstance(saved, Tensor):
        yield ".".join(map(str, keys)), saved.detach()
    elif isinstance(saved, Mapping | list | tuple) and id(saved) not in seen:
        seen.add(id(saved))  # a container may hold itself
        for key, value in saved.items() if isinstance(saved, Mapping) else enumerate(saved):
            yield from _tensors_in(value, (*keys, key), seen)
