"""Figures of scores: by session, by time, by trial, and by rank."""

import csv
import re
import shlex
from collections import defaultdict
from pathlib import Path

import numpy as np
from matplotlib.ticker import MaxNLocator, NullFormatter, ScalarFormatter

from search.render.comparison_tables import SUMMARY
from search.render.content import Missing, Plot
from search.render.formatting import ACCURACIES
from search.render.palette import by_budget, by_technique, method_name, palette
from search.render.report_data import ReportData, is_shortened, trials_of
from search.render.style import (
    budget_panels,
    curve,
    legend_beside,
    panels,
    points,
    series,
    session_ticks,
    wrapped,
)
from search.results.candidate import Candidate
from spaces.errors import InputError

TOP_TRIALS, MAX_CSV_BYTES = 5, 10**6


def by_session(data: ReportData) -> Plot:
    if data.tested() and not data.tests_new_classes:
        raise Missing("It needs test images of the new classes.")
    budgets, numbers = by_budget(data), palette(data)
    figure, grid = budget_panels([*budgets], 3.6)
    sessions = range(len(data.experiment.task_sizes))
    for axes, rows in zip(grid, budgets.values(), strict=True):
        for label, row in rows.items():
            scores = row.metrics
            known = {s: scores[f"acc_s{s}"].mean for s in sessions if f"acc_s{s}" in scores}
            style = curve(numbers[row.label], len(known), "--" if row.uses_old_data else "-")
            axes.plot([*known], [*known.values()], label=label, **style)
        axes.set(xlabel="Session", ylabel="Test accuracy, classes so far (%)")
        axes.set_xticks(session_ticks(sessions))
    legend_beside(figure, *grid)
    return Plot(
        "Accuracy by session: the mean over seeds. Dashed lines use the old images.", figure
    )


def by_time(data: ReportData) -> Plot:
    methods: dict[str, list[Candidate]] = defaultdict(list)
    for row in sorted(data.tested().values(), key=lambda row: row.epochs):
        methods[method_name(data, row)] += [row] if row.train_seconds else []
    is_tested, numbers = data.tests_new_classes, palette(data)
    split, shown = ("Test", SUMMARY) if is_tested else ("Validation", ACCURACIES)
    figure, grid = panels(2, 2, 5) if is_tested else panels(1, 3, 2.6)
    for axes, (metric, name) in zip(grid, shown.items(), strict=True):
        for label, rows in methods.items():
            scores = ((row.metrics if is_tested else row.validation_metrics) for row in rows)
            known = [
                (row.train_seconds or 0, own[metric].mean)
                for row, own in zip(rows, scores, strict=True)
                if metric in own
            ]
            if rows:
                style = series(numbers[rows[0].label], "-")
                axes.plot(*np.reshape(known, (-1, 2)).T, label=label, **style)
        axes.set(xlabel="Training time (s)", ylabel=f"{split} accuracy, {name} (%)")
        times = [x for line in axes.get_lines() for x in np.ravel(line.get_xdata())]
        if times and max(times) > 20 * min(times):
            axes.set_xscale("log")
            axes.xaxis.set(major_formatter=ScalarFormatter(), minor_formatter=NullFormatter())
    legend_beside(figure, grid[0])
    caption = (
        "Accuracy against the training time of all sessions (the paper's Figure 6). Each point is "
        "a separate run of one budget"
    )
    return Plot(f"{caption}; a benchmark can have several.", figure)


def top_trials(data: ReportData) -> Plot:
    study, trials = data.trials()
    groups, numbers = by_technique(trials), palette(data)
    baseline = study.baseline.value if study.baseline and not is_shortened(study) else None
    figure, (axes,) = panels(1, 1, 1 + 0.36 * len(groups))
    for place, (label, own) in enumerate(groups.items()):
        values = sorted((trial.value or 0 for trial in own), reverse=True)
        for part, fill in ((values[TOP_TRIALS:], "none"), (values[:TOP_TRIALS], "full")):
            axes.plot(part, [-place] * len(part), fillstyle=fill, **points(numbers[label]))
    axes.set_yticks(-np.arange(len(groups)), [*map(wrapped, groups)])
    if baseline is not None:
        axes.axvline(baseline, color="black", linestyle=":", linewidth=1)
    axes.set(xlabel=f"Validation {study.definition.objective} (%)", ylim=(0.5 - len(groups), 0.5))
    return Plot(
        f"The {trials_of(study)} by technique (the paper's Figure 3). Each one's top "
        f"{TOP_TRIALS} are "
        "filled." + ("" if baseline is None else " The dotted line is the baseline."),
        figure,
    )


def base_against_new(data: ReportData) -> Plot:
    study, trials = data.trials()
    figure, (axes,) = panels(1, 1, 3.8)
    numbers = palette(data)
    for label, own in by_technique(trials).items():
        base, new = (
            [trial.metrics[metric] or 0 for trial in own] for metric in ("base_acc", "inc_acc")
        )
        axes.plot(base, new, label=label, **points(numbers[label]))
    axes.set(
        xlabel="Validation accuracy, base classes (%)",
        ylabel="Validation accuracy, new classes (%)",
    )
    legend_beside(figure, axes)
    return Plot(
        f"Base against new accuracy in the {trials_of(study)} (the paper's Figure B2).", figure
    )


def expected_best(data: ReportData) -> Plot:
    study, trials = data.trials()
    stages = defaultdict(list)
    for trial in trials:
        stages[trial.study.removeprefix(f"{study.name}/")].append(trial.value or 0)
    figure, (axes,) = panels(1, 1, 3.2)
    for number, (label, values) in enumerate(stages.items()):
        draws = np.unique(np.linspace(1, len(values), 60).round().astype(int))
        axes.plot(
            draws, [expected_maximum(values, n) for n in draws], label=label, **series(number)
        )
    axes.set(xlabel="Trials", ylabel=f"Expected best {study.definition.objective} (%)")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    legend_beside(figure, axes)
    caption = (
        "The best validation score to expect from so many random trials (Dodge et al., EMNLP 2019)."
    )
    return Plot(f"{caption} A curve that still rises would gain from more.", figure)


def expected_maximum(values: list[float], draws: int) -> float:
    return float(np.diff(np.linspace(0, 1, len(values) + 1) ** draws) @ np.sort(values))


def rank_shift(data: ReportData, against: str | None, metric: str) -> Plot:
    ours = _scores(data, metric)
    theirs = {}  # no default: the paper prints only the ranking that its Figure 5 ends at
    if against and against.lower().endswith(".csv"):
        theirs = read_scores(Path(against), metric)
    elif against is not None:
        theirs = _scores(ReportData(data.db, against, ()), metric)
    if against is None or len(common := [method for method in ours if method in theirs]) < 2:
        raise Missing(
            "It needs an earlier ranking with two of these methods: another benchmark, or a CSV "
            f"with the columns method and {metric}, such as each method's published score.",
            shlex.join(
                [
                    "search",
                    "report",
                    data.name,
                    "--against",
                    "NAME-OR-FILE.csv",
                    "--out",
                    "report",
                ]
            ),
        )
    figure, (axes,) = panels(1, 1, 0.9 + 0.3 * len(common), width=5.5)
    # Tied methods share the better rank, and stand in rows of their own.
    places = [sorted(common, key=lambda method: -side[method]) for side in (theirs, ours)]
    numbers = {name.lower(): number for name, number in reversed(palette(data).items())}
    for method in common:
        axes.plot([0, 1], [order.index(method) for order in places], **series(numbers[method]))
        for x, (side, order) in enumerate(zip((theirs, ours), places, strict=True)):
            rank = 1 + sum(side[other] > side[method] for other in common)
            text = f"{rank}. {method} ({side[method]:.1f})"
            axes.text(
                1.1 * x - 0.05, order.index(method), text, ha=("right", "left")[x], va="center"
            )
    axes.set_xticks([0, 1], [Path(against).name, data.name])
    axes.set(xlim=(-0.9, 1.9), ylim=(len(common) - 0.5, -0.5), yticks=[])
    axes.spines["left"].set_visible(False)
    return Plot(
        f"How the ranking by {metric} shifts from left to right (as in the paper's Figure 5).",
        figure,
    )


def read_scores(file: Path, metric: str) -> dict[str, float]:
    """Read published scores from a CSV with the columns `method` and `score`, or the metric."""
    try:
        if file.stat().st_size > MAX_CSV_BYTES:
            raise InputError(f"{file} is larger than {MAX_CSV_BYTES} bytes.")
        lines = [
            line
            for line in file.read_text(encoding="utf-8-sig").splitlines()
            if line.strip(",;\t ")
        ]
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{file} is not UTF-8 text. Save it as CSV UTF-8.") from None
    delimiter = max(",;\t", key="".join(lines[:1]).count)
    header, *rows = [
        [cell.strip().lower() for cell in row]
        for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    ] or [[]]
    if "method" not in header or not (
        column := next((c for c in (metric, "score") if c in header), None)
    ):
        raise InputError(
            f"The first line of {file} must name the columns method and {metric} (or score)."
        )
    scores: dict[str, float] = {}
    for row in rows:
        cells = dict(zip(header, row, strict=False))
        method, text = cells.get("method", ""), cells.get(column, "")
        number = text.rstrip("% ").replace(",", ".")
        if (
            any(row[len(header) :])
            or not re.fullmatch(r"\d*\.?\d+(e[+-]?\d+)?", number)
            or float(number) > 100
            or method in scores
        ):
            raise InputError(
                f"{file}: the row of {method!r} must occur once, with one number from 0 to 100, "
                f"not {text!r}."
            )
        scores[method] = float(number)
    return scores


def _scores(data: ReportData, metric: str) -> dict[str, float]:
    """Return each method's score at its largest budget."""
    rows = sorted(data.tested().values(), key=lambda row: row.epochs)
    return {row.label.lower(): row.metrics[metric].mean for row in rows if metric in row.metrics}
