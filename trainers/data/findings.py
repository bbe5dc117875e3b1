"""What is wrong or notable in a dataset. Loaders collect it, so that all of it is told at once."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

from spaces.errors import InputError

Part = Literal["train", "test"]


@dataclass(frozen=True)
class Problem:
    severity: Literal["error", "warning"]
    kind: str
    part: Part
    path: str
    message: str


class OtherColumns(NamedTuple):
    """What a table says of its images under unknown headers."""

    table: Path
    files: Mapping[int, str]  # by row
    columns: Mapping[str, Sequence[str]]


class UnmatchedTable(NamedTuple):
    """A table near class folders, whose rows lead to no images."""

    table: Path
    columns: Mapping[str, Sequence[str]] | None  # None if it cannot be read
    cause: str


@dataclass
class Findings:
    problems: list[Problem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # what was decided for the user
    skipped: Counter[str] = field(default_factory=Counter)  # stray files and folders, by kind
    table_groups: dict[str, str] = field(default_factory=dict)  # the column `group`, by file
    other_columns: list[OtherColumns] = field(default_factory=list)
    unmatched_tables: list[UnmatchedTable] = field(default_factory=list)
    # The files whose label a model may have suggested, each with its former class if that is known.
    corrected: dict[str, str | None] = field(default_factory=dict)
    is_careful: bool = True  # else every label counts as written, and no table overrules folders
    known_classes: Collection[str] = ()  # in a table, each of these is one label, whatever it says

    def error(self, kind: str, path: object, message: str, part: Part = "train") -> None:
        self.problems.append(Problem("error", kind, part, str(path), message))

    def warn(self, kind: str, path: object, message: str, part: Part = "train") -> None:
        self.problems.append(Problem("warning", kind, part, str(path), message))

    def describe_skipped(self) -> list[str]:
        return [f"Skipped {kind}: {count}." for kind, count in (+self.skipped).items()]

    def raise_errors(self, part: Part) -> None:
        if errors := [p for p in self.problems if p.severity == "error" and p.part == part]:
            raise InputError(*summarised(errors))


class _Told(Protocol):
    @property
    def kind(self) -> str: ...

    @property
    def message(self) -> str: ...


def summarised(problems: Iterable[_Told]) -> list[str]:
    """Return a line for each kind of problem: the first of them, and how many there are."""
    by_kind: dict[str, dict[str, None]] = {}
    for problem in problems:
        by_kind.setdefault(problem.kind, {})[problem.message] = None
    return [
        f"{first} And {len(others)} more like it." if others else first
        for first, *others in by_kind.values()
    ]
