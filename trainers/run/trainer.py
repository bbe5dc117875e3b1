"""What scoring needs of any way to train: joint training, a head on it, or an FSCIL method."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Protocol

from torch import nn

from trainers.encoders.views import Preprocessing


@dataclass(frozen=True)
class Declaration:
    """What a way of training uses beyond the shared protocol. Each result records it."""

    old_data: bool
    views: str | None = None
    teacher: str | None = None
    stages: dict[str, int | float] = field(default_factory=dict)


@dataclass
class InheritedSeconds:
    """The training time of the jobs that a job builds on."""

    base_session: float = 0.0
    later_sessions: float = 0.0  # paid again whenever classes are added

    @property
    def total(self) -> float:
        return self.base_session + self.later_sessions


class Trainer(Protocol):
    preprocessing: Preprocessing
    inherited: InheritedSeconds

    def models(self, stored: bytes | None) -> Iterator[tuple[int, nn.Module]]:
        """Yield each session's number and model, up to the job's last session.

        `stored` is the artifact of the same job. With it, nothing is trained again.
        """

    def declaration(self) -> Declaration: ...
