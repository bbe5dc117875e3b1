"""The command that an engine runs on another machine."""

import importlib
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from spaces.errors import InputError


@dataclass(frozen=True)
class Placement:
    """Flags of `search worker`. The database's address is not one: it goes by the environment."""

    study: str | None
    device: str
    slots: int | None
    data_root: Path | None
    lease: float
    exit_when_idle: bool

    def python_arguments(self) -> list[str]:
        values = {name: value for name, value in vars(self).items() if name != "exit_when_idle"}
        flags = [f"--{k.replace('_', '-')}={v}" for k, v in values.items() if v is not None]
        flags += ["--exit-when-idle"] * self.exit_when_idle
        return ["-P", "-m", "search.launchers.tethered", "worker", *flags]


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise InputError(
            f"This needs {module}. In the project's folder, run: pip install '.[{extra}]'"
        ) from None
