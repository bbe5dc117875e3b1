"""Which colour and marker a method has. It keeps them at every budget and in every figure."""

from collections import defaultdict
from contextlib import suppress

from search.records import Trial
from search.render.content import Missing
from search.render.formatting import counted
from search.render.report_data import ReportData
from search.results.candidate import Candidate

MAX_GROUPS = 11


def palette(data: ReportData) -> defaultdict[str, int]:
    """Number the rows' methods and the trials' techniques for `style`. Other names follow them."""
    names = [row.label for row in data.comparison.candidates]
    with suppress(Missing):
        names += by_technique(data.trials()[1])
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


def method_name(data: ReportData, row: Candidate) -> str:
    """Return a row's label without its budget."""
    return data.label(row).removesuffix(data.comparison.label(row).removeprefix(row.label))


def by_budget(data: ReportData) -> dict[str, dict[str, Candidate]]:
    """Split the tested rows into titled panels that hold each method once, by their labels."""
    rows = data.rows.values()
    if len({row.label for row in rows}) == len(rows):
        return {"": data.rows}
    return {
        counted(epochs, "epoch"): {
            method_name(data, row): row for row in rows if row.epochs == epochs
        }
        for epochs in sorted({row.epochs for row in rows})
    }
