"""What a study found. The terminal, the page, its files and the dashboard only draw this."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from search.render.formatting import labels_note
from search.render.table import Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from search.render.subject import Subject


@dataclass(frozen=True)
class Plot:
    caption: str
    figure: "Figure"


@dataclass(frozen=True)
class Script:
    caption: str
    parts: Sequence[tuple[str, str]]  # each a title and its lines of shell


Content = Table | Plot | Script


class Missing(Exception):
    """What a table or figure lacks, with the command that makes it."""

    def __init__(self, reason: str, command: str | None = None) -> None:
        self.reason, self.command = reason, command


@dataclass(frozen=True)
class Section:
    """A table, figure or script of a report. It is made only when a report is written."""

    name: str  # of its files
    title: str
    make: Callable[["Subject"], Content]  # may raise Missing


@dataclass(frozen=True, kw_only=True)
class Answer:
    subject: "Subject"
    findings: Sequence[str]
    tables: Sequence[Table]  # the few that show the findings at a glance
    notes: Sequence[str] = ()  # how to read them
    # Testing differences reads every run's predictions, so it waits until they are shown.
    differences: Callable[[], list[str]] = list
    sections: Sequence[Section]
    protocol: Mapping[str, str]

    @property
    def status(self) -> list[str]:
        """The sentence that comes first if the study has not finished."""
        root = self.subject.results.history.root
        if not root.is_open:
            return []
        if root.sealed:
            return ["This study was stopped by an upgrade. These are the results that it had."]
        return ["This study has not finished, so its results may change."]

    @property
    def labels_note(self) -> str:
        """What every table and figure must say, if a study has read more than the shots."""
        subject = self.subject
        for results in subject.studies if subject.companions else [subject.results]:
            study = results.definition
            if note := labels_note(study.experiment, study.labels_per_class):
                return note if results is subject.results else f"In {results.name}: {note}"
        return ""

    def brief(self) -> list[str | Table]:
        """Return what the terminal and the dashboard show."""
        tables = (table.noted(self.labels_note) for table in self.tables)
        return [*self.findings, *self.differences(), *tables, *self.notes]

    def sentences(self) -> list[str]:
        """Return what a report opens with."""
        notes = filter(None, [*self.notes, self.labels_note])
        return [*self.status, *self.findings, *self.differences(), *notes]
