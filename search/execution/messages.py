"""What a worker and its training process tell each other, besides progress, results and logs."""

import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from spaces.plugin_code import PluginFile
from trainers.runtime.results import Progress, Result


@dataclass(frozen=True)
class Assignment:
    """A job to train, from its checkpoint if it has one."""

    search: uuid.UUID
    spec: dict[str, Any]
    checkpoint: bytes | None
    data_root: Path | None
    plugins: tuple[PluginFile, ...] = ()  # from the worker's disk, never from the database
    manifest: bytes | None = None  # the files that its search started with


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
    """An epoch's progress with its checkpoint. As one message, neither arrives alone."""

    progress: Progress
    data: bytes


@dataclass(frozen=True)
class ArtifactWanted:
    """Asks for what the job's need at this position built. The answer is bytes, or None."""

    position: int


@dataclass(frozen=True)
class Alive:
    """The first one says that the process has its imports and its device."""


JobOutcome = Result | Failed | Crashed | Declined
