"""Figures of scores: by session, by time and by trial."""

from collections import defaultdict

import numpy as np

from search.render.answer import Missing, Plot
from search.render.formatting import ACCURACIES, SUMMARY, runs_noun
from search.render.palette import Palette, by_budget, by_technique, tuned_rows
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
from search.render.subject import Subject, is_shortened
from search.results.results import StudyResults

TOP_TRIALS = 5


def by_session(subject: Subject) -> Plot:
    if subject.require_rows() and not subject.tests_new_classes:
        raise Missing("It needs test images of the new classes.")
    budgets, palette = by_budget(subject), Palette(subject)
    figure, grid = budget_panels(list(budgets), 3.6)
    sessions = range(len(subject.study.experiment.task_sizes))
    for axes, rows in zip(grid, budgets.values(), strict=True):
        for row in rows:
            # NaN breaks the line where a session was not measured.
            means = np.array([row.mean(f"acc_s{session}") for session in sessions], float)
            style = curve(palette.number(row.label), len(means), "--" if row.uses_old_data else "-")
            if np.isnan(means).any():
                style["markevery"] = None
            axes.plot(sessions, means, label=palette.name(row.label), **style)
        axes.set(xlabel="Session", ylabel="Test accuracy, classes so far (%)")
        axes.set_xticks(session_ticks(sessions))
    legend_beside(figure, *grid)
    return Plot(
        f"Accuracy by session: the mean over {runs_noun(subject.study)}. Dashed lines use the old "
        "images.",
        figure,
    )


def by_time(subject: Subject) -> Plot:
    rows, palette = sorted(subject.require_rows(), key=lambda row: row.epochs), Palette(subject)
    # A search scores its rivals on the last session alone, and then all rows are compared on that.
    is_whole = all(row.train_seconds is not None for row in rows)
    seconds = {
        row: (row.train_seconds if is_whole else row.cost("train_seconds")) or 0 for row in rows
    }
    is_tested = subject.tests_new_classes
    split, shown = (
        "Test" if is_tested else "Validation",
        SUMMARY if is_tested and is_whole else ACCURACIES,
    )
    scores = {row: row.metrics if is_tested else row.validation_metrics for row in rows}
    figure, grid = panels(2, 2, 5) if shown is SUMMARY else panels(3, 1, 7)
    for axes, (metric, name) in zip(grid, shown.items(), strict=True):
        for method in dict.fromkeys(row.label for row in subject.rows):
            runs = [row for row in rows if row.label == method and metric in scores[row]]
            times, means = [seconds[r] for r in runs], [scores[r][metric].mean for r in runs]
            style = series(palette.number(method), "-")
            axes.plot(times, means, label=palette.name(method), **style)
        axes.set(xlabel="Training time (s)", ylabel=f"{split} accuracy, {name} (%)")
        if max(seconds.values()) > 20 * min(seconds.values()) > 0:  # a log scale has no 0
            axes.set_xscale("log")
            axes.xaxis.set(major_formatter="{x:g}", minor_formatter="")
    legend_beside(figure, grid[0])
    trained = "all sessions" if is_whole else "the last session's model"
    return Plot(
        f"Accuracy against the training time of {trained}, with any rehearsal (the paper's Figure "
        f"6). Each point is the mean over {runs_noun(subject.study)} at one budget; a benchmark "
        "can have several.",
        figure,
    )


def top_trials(subject: Subject) -> Plot:
    study, trials = subject.sampled_trials()
    groups, palette = by_technique(study, trials), Palette(subject)
    baseline = study.baseline.value if study.baseline and not is_shortened(study) else None
    figure, (axes,) = panels(1, 1, 1 + 0.36 * len(groups))
    for place, (label, group) in enumerate(groups.items()):
        values = sorted((trial.value or 0 for trial in group), reverse=True)
        for part, fill in ((values[TOP_TRIALS:], "none"), (values[:TOP_TRIALS], "full")):
            axes.plot(part, [-place] * len(part), fillstyle=fill, **points(palette.number(label)))
    axes.set_yticks(-np.arange(len(groups)), [wrapped(palette.name(label)) for label in groups])
    if baseline is not None:
        axes.axvline(baseline, color="black", linestyle=":", linewidth=1)
    axes.set(xlabel=f"Validation {study.definition.objective} (%)", ylim=(0.5 - len(groups), 0.5))
    return Plot(
        f"The {_trials_of(study)} by technique (the paper's Figure 3). Each one's top "
        f"{TOP_TRIALS} are filled."
        + ("" if baseline is None else " The dotted line is the baseline."),
        figure,
    )


def base_against_new(subject: Subject) -> Plot:
    study, trials = subject.sampled_trials()
    figure, (axes,) = panels(1, 1, 3.8)
    palette = Palette(subject)
    for label, group in by_technique(study, trials).items():
        base, new = (
            [trial.metrics[metric] or 0 for trial in group] for metric in ("base_acc", "inc_acc")
        )
        axes.plot(base, new, label=palette.name(label), **points(palette.number(label)))
    axes.set(
        xlabel="Validation accuracy, base classes (%)",
        ylabel="Validation accuracy, new classes (%)",
    )
    legend_beside(figure, axes)
    return Plot(
        f"Base against new accuracy in the {_trials_of(study)} (the paper's Figure B2).", figure
    )


def expected_best(subject: Subject) -> Plot:
    study, trials = subject.sampled_trials()
    stages, rows, palette = defaultdict(list), tuned_rows(study), Palette(subject)
    for trial in trials:
        stage = trial.study.removeprefix(f"{study.name}/")
        stages[rows.get(trial.study, stage)].append(trial.value or 0)
    figure, (axes,) = panels(1, 1, 3.2)
    for label, values in stages.items():
        draws = np.unique(np.linspace(1, len(values), 60).round().astype(int))
        best = [expected_maximum(values, n) for n in draws]
        axes.plot(draws, best, label=palette.name(label), **series(palette.number(label), "-"))
    axes.set(xlabel="Trials", ylabel=f"Expected best {study.definition.objective} (%)")
    axes.locator_params("x", integer=True, nbins=10, steps=None)
    legend_beside(figure, axes)
    caption = (
        f"The best validation score to expect from so many of the {_trials_of(study)}, taken at "
        "random (Dodge et al., EMNLP 2019). That is what a smaller search would give only where "
        "the trials were drawn at random, as those of TPE and of the extended study are not."
    )
    limit = "A curve cannot pass the best trial, so it flattens even where more trials would gain."
    return Plot(f"{caption} {limit}", figure)


def expected_maximum(values: list[float], draws: int) -> float:
    return float(np.diff(np.linspace(0, 1, len(values) + 1) ** draws) @ np.sort(values))


def _trials_of(study: StudyResults) -> str:
    has_rungs = is_shortened(study) and not study.study.stage
    return f"trials of {study.name}{', at a ninth of the epochs' if has_rungs else ''}"
