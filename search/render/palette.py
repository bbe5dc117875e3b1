"""The name, colour and marker of each method. It keeps them at every budget and in every figure."""

from collections import defaultdict
from contextlib import suppress

from search.records import Trial
from search.render.answer import Missing
from search.render.formatting import counted
from search.render.subject import Subject
from search.results.candidate import Candidate
from search.results.results import StudyResults
from spaces.heads import BestHeadSettings
from spaces.stage import Purpose

MAX_GROUPS = 11


class Palette:
    """Looks a method up by its row's own label, or by its techniques if it has only trials."""

    def __init__(self, subject: Subject) -> None:
        rows = subject.results.comparison.candidates
        self._names = {row.label: method_name(subject, row) for row in reversed(subject.labels)}
        self._numbers: dict[str, int] = {}
        for row in rows:
            self.number(row.label)
        # A search's row is called by its role, and its technique's trials share its colour.
        for row in rows:
            if row.label.endswith(f": {row.recipe.method}"):
                self._numbers.setdefault(row.recipe.method, self._numbers[row.label])
        with suppress(Missing):
            for method in by_technique(*subject.sampled_trials()):
                self.number(method)

    def name(self, method: str) -> str:
        """Return the label that the user gave it, or else its own."""
        return self._names.get(method, method)

    def number(self, method: str) -> int:
        """Return its number for `style`. One that is new gets the next."""
        return self._numbers.setdefault(method, len(set(self._numbers.values())))


def tuned_rows(study: StudyResults) -> dict[str, str]:
    """Return the label of the row that each of a benchmark's stages has tuned, by its full name."""
    labels = {stage.name: stage.label for stage in study.history.stages(Purpose.TUNING)}
    return {s.name: labels[s.stage] for s in study.history.studies if s.stage in labels}


def by_technique(study: StudyResults, trials: list[Trial]) -> dict[str, list[Trial]]:
    """Group trials, best first: a benchmark's by their row, and a search's by their technique.

    Combinations form one group and extended trials another, unless there are no others.
    """
    rows, has_solos = tuned_rows(study), any("+" not in trial.method for trial in trials)
    groups = defaultdict(list)
    for trial in sorted(trials, key=lambda trial: -(trial.value or 0)):
        several = "extended" if BestHeadSettings.name in trial.method else "combinations"
        technique = several if has_solos and "+" in trial.method else trial.method
        groups[rows.get(trial.study, technique)].append(trial)
    return dict(list(groups.items())[: None if rows else MAX_GROUPS])


def method_name(subject: Subject, row: Candidate) -> str:
    """Return a row's label without its budget."""
    return subject.labels[row].removesuffix(row.name.removeprefix(row.label))


def by_budget(subject: Subject) -> dict[str, list[Candidate]]:
    """Split the tested rows into titled panels that hold each method once."""
    rows = list(subject.rows)
    if len({row.label for row in rows}) == len(rows):
        return {"": rows}
    return {
        counted(epochs, "epoch"): [row for row in rows if row.epochs == epochs]
        for epochs in sorted({row.epochs for row in rows})
    }
