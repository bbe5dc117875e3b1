"""The command that an engine runs on another machine."""

from dataclasses import dataclass
from pathlib import Path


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
        return ["-P", "-m", "search.cli.tethered", "worker", *flags]
