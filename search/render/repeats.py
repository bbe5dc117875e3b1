"""What a reader needs to repeat each number: the settings, the commands and the shots."""

from collections import defaultdict
from collections.abc import Mapping

from search.render.answer import Missing, Script
from search.render.commands import DRAWS, run_command, run_options
from search.render.formatting import describe_head
from search.render.subject import Subject
from search.render.table import Cell, Table
from search.results.candidate import Candidate
from spaces.ranges import spelled
from trainers.runtime.results import HeadScore

OF_A_ROW = ("method", "epochs", "settings")  # the options that have a column
LISTED_METRICS = ("acc_last", "base_acc", "inc_acc", "aacc", "gacc")


def settings(subject: Subject, rows: Mapping[Candidate, str] | None = None) -> Table:
    """Tabulate each row's settings in full, and below them the options that the rows share."""
    cells: list[list[Cell]] = []
    shared: dict[str, dict[str, None]] = defaultdict(dict)
    for row, label in (rows or subject.require_rows()).items():
        params = " ".join(f"{key}={_typed(value)}" for key, value in row.recipe.params.items())
        cells.append([label, row.recipe.method, params, row.epochs])
        for outcome in row.outcomes:
            for name, value in run_options(row, outcome).items():
                if name not in (*OF_A_ROW, *row.recipe.params):
                    shared[name][_typed(value)] = None
    options = " ".join(f"{name}={','.join(values)}" for name, values in shared.items())
    caption = "The settings of each method. The last row has the options of their runs."
    return Table(
        ["method", "recipe", "settings", "epochs"],
        [*cells, ["all runs", "", options, ""]],
        caption + _chosen_heads(subject),
    )


def commands(subject: Subject) -> Script:
    """List the command of each run of each row, those of ablations and ladders included."""
    rows = dict(subject.require_rows())
    for study in subject.studies:
        shown = [row.row for row in rows]
        for row in (Candidate(study.history, row) for row in study.history.rows):
            if row.outcomes and not (study is subject.results and row.row in shown):
                rows[row] = f"{row.label} ({row.row.role or 'row'} of {study.name})"
    caption = (
        "Each command trains one run again, and a row is the mean of its runs. Paths start at the "
        "folder in which this report was made. On a processor of the same kind the scores repeat "
        "exactly. A GPU's vary a little."
    )
    if any(study.history.root.sealed for study in subject.studies):
        caption += " An earlier release trained some of these runs, and this one may differ."
    parts = []
    for row, label in rows.items():
        lines = []
        for outcome in row.outcomes:
            scores = {name: outcome.metrics.get(name) for name in LISTED_METRICS}
            known = (f"{name} {score:.2f}" for name, score in scores.items() if score is not None)
            lines += [f"# {', '.join(known)}", run_command(row, outcome)]
        parts.append((label, "\n".join(lines)))
    return Script(caption, parts)


def shots(subject: Subject) -> Table:
    """List the training images of each new class, once for each different draw of them."""
    sizes = subject.study.experiment.task_sizes
    sessions = [session for session, size in enumerate(sizes) for _ in range(size)][sizes[0] :]
    drawn: dict[tuple[str, int, str], dict[str, None]] = defaultdict(dict)
    runs = [(row, run) for row in subject.require_rows() for run in row.outcomes]
    runs = [(row, run) for row, run in runs if run.last.get("shots")]
    if not runs:
        raise Missing("It needs runs that recorded their shots. The fingerprints stand for them.")
    for row, run in runs:
        options = run_options(row, run)
        draw = " ".join(f"{name}={options[name]}" for name in DRAWS)
        names = run.last["class_names"][sizes[0] :]
        for name, session, images in zip(names, sessions, run.last["shots"], strict=True):
            drawn[name, session, ", ".join(images)][draw] = None
    return Table(
        ["class", "session", "shots", "drawn with"],
        [[*key, "; ".join(draws)] for key, draws in drawn.items()],
        "The shots: the images that each new class was learned from.",
    )


def _chosen_heads(subject: Subject) -> str:
    winners = subject.results.comparison.candidates[:1] if subject.results.verdict else []
    heads = [
        f"seed {outcome.replicate.seed} " + describe_head(HeadScore(**outcome.last["heads"][0]))
        for winner in winners
        for outcome in winner.outcomes
        if outcome.last.get("heads")
    ]
    if not heads:
        return ""
    return (
        " The winner's head and offset were picked on validation images. "
        f"Chosen for the last session: {', '.join(heads)}."
    )


def _typed(value: object) -> str:
    """Spell a value as it is typed, with every digit."""
    if isinstance(value, Mapping):
        return ",".join(f"{key}={_typed(inner)}" for key, inner in value.items())
    if isinstance(value, list | tuple):
        return ",".join(map(_typed, value))
    return spelled(value) if isinstance(value, bool) else str(value)
