"""What is wrong or notable in a dataset. Loaders collect it, so that all of it is told at once."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from spaces.errors import InputError

PROBLEMS_SHOWN = 10
Part = Literal["train", "test"]


@dataclass(frozen=True)
class Problem:
    severity: Literal["error", "warning"]
    kind: str
    part: Part
    path: str
    message: str


@dataclass
class Findings:
    problems: list[Problem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # what was decided for the user
    skipped: Counter[str] = field(default_factory=Counter)  # stray files and folders, by kind
    table_groups: dict[str, str] = field(default_factory=dict)  # the column `group`, by file

    def error(self, kind: str, path: object, message: str, part: Part = "train") -> None:
        self.problems.append(Problem("error", kind, part, str(path), message))

    def warn(self, kind: str, path: object, message: str, part: Part = "train") -> None:
        self.problems.append(Problem("warning", kind, part, str(path), message))

    def describe_skipped(self) -> list[str]:
        return [f"Skipped {kind}: {count}." for kind, count in (+self.skipped).items()]

    def raise_errors(self, part: Part) -> None:
        if errors := [p for p in self.problems if p.severity == "error" and p.part == part]:
            raise InputError(*abridged(errors))


def abridged(problems: Sequence[Problem]) -> list[str]:
    lines = [problem.message for problem in problems[:PROBLEMS_SHOWN]]
    if more := len(problems) - len(lines):
        lines.append(f"And {more} more. `search data check` lists them all.")
    return lines
