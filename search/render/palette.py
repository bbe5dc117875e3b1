"""Which colour and marker a method has. It keeps them at every budget and in every figure."""

from collections import defaultdict
from contextlib import suppress

from search.records import Trial
from search.render.answer import Missing
from search.render.formatting import counted
from search.render.subject import Subject
from search.results.candidate import Candidate

MAX_GROUPS = 11


def palette(subject: Subject) -> defaultdict[str, int]:
    """Number the rows' methods and the trials' techniques for `style`. Other names follow them."""
    names = [row.label for row in subject.results.comparison.candidates]
    with suppress(Missing):
        names += by_technique(subject.sampled_trials()[1])
    numbers: defaultdict[str, int] = defaultdict(lambda: len(numbers))
    numbers.update((name, number) for number, name in enumerate(dict.fromkeys(names)))
    return numbers


def by_technique(trials: list[Trial]) -> dict[str, list[Trial]]:
    """Group trials, best first. Combinations form one group, unless there are no others."""
    has_solos = any("+" not in trial.method for trial in trials)
    groups = defaultdict(list)
    for trial in sorted(trials, key=lambda trial: -(trial.value or 0)):
        groups["combinations" if has_solos and "+" in trial.method else trial.method].append(trial)
    return dict(list(groups.items())[:MAX_GROUPS])


def method_name(subject: Subject, row: Candidate) -> str:
    """Return a row's label without its budget."""
    return subject.labels[row].removesuffix(row.name.removeprefix(row.label))


def by_budget(subject: Subject) -> dict[str, dict[Candidate, str]]:
    """Split the tested rows, with their labels, into titled panels that hold each method once."""
    rows = subject.rows
    if len({row.label for row in rows}) == len(rows):
        return {"": rows}
    return {
        counted(epochs, "epoch"): {r: method_name(subject, r) for r in rows if r.epochs == epochs}
        for epochs in sorted({row.epochs for row in rows})
    }
