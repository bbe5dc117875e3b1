"""What a worker and its training process tell each other, besides Progress and Result."""

import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from spaces.plugin_code import PluginFile
from trainers.runtime.results import Result


@dataclass(frozen=True)
class Order:
    search: uuid.UUID
    spec: dict[str, Any]
    checkpoint: bytes | None
    data_root: Path | None
    plugins: tuple[PluginFile, ...] = ()  # the worker's own, which never came from the database


@dataclass(frozen=True)
class Failed:
    """The job itself is at fault, so trying it again is pointless."""

    reason: str


@dataclass(frozen=True)
class Exhausted(Failed):
    """The job ran out of memory."""


@dataclass(frozen=True)
class Crashed:
    """An exception, a kill or a hang. Another attempt may succeed."""

    reason: str


@dataclass(frozen=True)
class Declined:
    """This machine cannot run the study, though another may."""

    reason: str


@dataclass(frozen=True)
class Checkpoint:
    data: bytes
    epoch: int
    epochs: int


@dataclass(frozen=True)
class Need:
    """Asks for what the job's need at this position built. The answer is bytes, or None."""

    position: int


@dataclass(frozen=True)
class Note:
    """A line for the worker's log, about something other than training that takes long."""

    text: str
    share: float | None  # of a long task that is done


@dataclass(frozen=True)
class Alive:
    """The first one says that the process has its imports and its device."""


Outcome = Result | Failed | Crashed | Declined
