"""Results as tables for people and as CSV."""

import csv
import shlex
import sys
from collections.abc import Sequence
from dataclasses import asdict

from rich import box
from rich.console import RenderableType
from rich.table import Column, Table

from search.records import StudyStatus, Trial
from search.results import StudyResults
from spaces.experiment import Experiment
from spaces.ranges import Value
from spaces.shared import SharedSettings

LEADERBOARD_ROWS = 10
ACCURACIES = {"acc_last": "overall", "base_acc": "base", "inc_acc": "new"}


def table(*columns: str | Column) -> Table:
    """A column given by name holds numbers."""
    return Table(
        *(Column(c, justify="right", no_wrap=True) if isinstance(c, str) else c for c in columns),
        box=box.SIMPLE_HEAD,
        show_edge=False,
        pad_edge=False,
        collapse_padding=True,
    )


def percent(value: float | None) -> str:
    return "–" if value is None else f"{value:.1f}"


def status_table(studies: Sequence[StudyStatus]) -> Table:
    rows = table(
        Column("study", overflow="fold"), "waiting", "running", "complete", "failed", Column()
    )
    for study in studies:
        counts = (study.waiting, study.running, study.complete, study.failed)
        rows.add_row(study.name, *map(str, counts), "finished" if study.finished else "")
    return rows


def trial_table(results: StudyResults, trials: Sequence[Trial]) -> Table:
    """The trials, then standard joint training. The objective never appears alone."""
    objective = results.definition.objective
    rows = table(
        "trial",
        Column("method", no_wrap=True),
        objective,
        *ACCURACIES.values(),
        Column("settings", overflow="fold"),
    )

    def add(label: str, trial: Trial, note: str) -> None:
        if trial.state != "COMPLETE":
            note = f"{note} {trial.state}{f': {trial.error}' if trial.error else ''}".strip()
        scores = (percent(trial.metrics.get(name)) for name in (objective, *ACCURACIES))
        rows.add_row(label, trial.method, *scores, note)

    for trial in trials:
        add(str(trial.number), trial, _own_settings(trial))
    add("", results.baseline, "standard joint training")
    rows.rows[-1].style = "italic"
    return rows


def split_note(results: StudyResults) -> str:
    return f"Accuracy in % on validation images ({results.definition.experiment.validation})."


def experiment_note(experiment: Experiment) -> str:
    note = f"{experiment.dataset}, {experiment.backbone}, {experiment.epochs} epochs."
    if experiment.dataset == "digits":
        note += "\nThis is a demo on 8×8 handwritten digits. Give --dataset for your own images."
    return note


def leaderboard(results: StudyResults) -> list[RenderableType]:
    best, ranked = results.best(), results.ranked()
    definition = results.definition
    verdict = (
        f"Best: trial {best.number}, {best.method}, {definition.objective} {percent(best.value)}"
    )
    if best.value is not None and results.baseline.value is not None:
        verdict += f" ({best.value - results.baseline.value:+.1f} against standard joint training)"
    failed = sum(trial.state == "FAIL" for trial in results.trials)
    return [
        f"{results.name}: {len(ranked)} of {len(results.trials)} trials complete"
        + (f", {failed} failed." if failed else "."),
        split_note(results),
        "",
        trial_table(results, ranked[:LEADERBOARD_ROWS]),
        "",
        f"{verdict}.",
        "The top validation score is partly luck. To score its settings on the test set:",
        f"  {run_command(results, best)}",
    ]


def run_command(results: StudyResults, trial: Trial) -> str:
    experiment = results.definition.experiment
    words = ["search", "run", "--method", trial.method, "--dataset", experiment.dataset]
    words += ["--backbone", experiment.backbone, "--epochs", str(experiment.epochs)]
    words += ["--seed", str(results.definition.seed)]
    if experiment.precision != "mixed":
        words += ["--precision", experiment.precision]
    for key, value in trial.params.items():
        words += ["--set", f"{key}={str(value).lower()}"]
    return shlex.join(words)


def write_csv(trials: Sequence[Trial]) -> None:
    rows = []
    for trial in trials:
        row = asdict(trial)
        nested = row.pop("metrics") | row.pop("params")
        rows.append({key: _as_cell(value) for key, value in (row | nested).items()})
    writer = csv.DictWriter(sys.stdout, list({key: None for row in rows for key in row}))
    writer.writeheader()
    writer.writerows(rows)


def _as_cell(value: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    is_formula = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if is_formula else value


def _own_settings(trial: Trial) -> str:
    return " ".join(
        f"{key.partition('.')[2]}={_short(value)}"
        for key, value in trial.params.items()
        if key not in SharedSettings.model_fields
    )


def _short(value: Value) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value).lower()
