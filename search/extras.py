"""Import the libraries that only some commands need."""

import importlib
from types import ModuleType

from spaces.errors import InputError


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise InputError(
            f"This needs {module}. In the project's folder, run: pip install '.[{extra}]'"
        ) from None
