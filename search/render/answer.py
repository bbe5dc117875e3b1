"""What was found. The terminal, the page, its files and the dashboard only draw this."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Generic, Protocol, TypeAlias, TypeVar

from search.render.table import Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from search.render.gallery import Gallery


@dataclass(frozen=True)
class Plot:
    caption: str
    figure: "Figure"


@dataclass(frozen=True)
class Script:
    caption: str
    parts: Sequence[tuple[str, str]]  # each a title and its lines of shell


Content: TypeAlias = "Table | Plot | Script | Gallery"


@dataclass(frozen=True, kw_only=True)
class Origin:
    """What a report is of, and how that was made."""

    name: str
    dataset: str
    description: str
    provenance: Mapping[str, str]
    command: str


class Topic(Protocol):
    """What an answer is about: a study, or a saved model's scores."""

    @property
    def status(self) -> list[str]: ...

    @property
    def labels_note(self) -> str: ...

    def origin(self, protocol: Mapping[str, str]) -> Origin: ...


T = TypeVar("T", bound=Topic)
T_contra = TypeVar("T_contra", contravariant=True)


class Missing(Exception):
    """What a table or figure lacks, with the command that makes it."""

    def __init__(self, reason: str, command: str | None = None) -> None:
        self.reason, self.command = reason, command


@dataclass(frozen=True)
class Section(Generic[T_contra]):
    """A table, figure or script of a report. It is made only when a report is written."""

    name: str  # of its files
    title: str
    make: Callable[[T_contra], Content]  # may raise Missing


@dataclass(frozen=True, kw_only=True)
class Answer(Generic[T]):
    subject: T
    findings: Sequence[str]
    tables: Sequence[Table]  # the few that show the findings at a glance
    notes: Sequence[str] = ()  # how to read them
    # Testing differences reads every run's predictions, so it waits until they are shown.
    differences: Callable[[], list[str]] = list
    advice: Sequence[str] = ()  # what to do next
    sections: Sequence[Section[T]]
    protocol: Mapping[str, str]

    @property
    def status(self) -> list[str]:
        return self.subject.status

    @property
    def labels_note(self) -> str:
        return self.subject.labels_note

    def brief(self) -> list[str | Table]:
        """Return what the terminal and the dashboard show."""
        tables = (table.noted(self.labels_note) for table in self.tables)
        return [*self.findings, *self.differences(), *tables, *self.notes, *self.advice]

    def sentences(self) -> list[str]:
        """Return what a report opens with."""
        notes = filter(None, [*self.notes, self.labels_note])
        return [*self.status, *self.findings, *self.differences(), *notes]
