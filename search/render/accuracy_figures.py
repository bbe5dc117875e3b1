"""Figures of scores: by session, by time and by trial."""

from collections import defaultdict

import numpy as np

from search.render.answer import Missing, Plot
from search.render.formatting import ACCURACIES, SUMMARY, runs_noun
from search.render.palette import by_budget, by_technique, method_name, palette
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
from search.results.candidate import Candidate
from search.results.results import StudyResults

TOP_TRIALS = 5


def by_session(subject: Subject) -> Plot:
    if subject.require_rows() and not subject.tests_new_classes:
        raise Missing("It needs test images of the new classes.")
    budgets, numbers = by_budget(subject), palette(subject)
    figure, grid = budget_panels(list(budgets), 3.6)
    sessions = range(len(subject.study.experiment.task_sizes))
    for axes, rows in zip(grid, budgets.values(), strict=True):
        for row, label in rows.items():
            scores = row.metrics
            known = {s: scores[f"acc_s{s}"].mean for s in sessions if f"acc_s{s}" in scores}
            style = curve(numbers[row.label], len(known), "--" if row.uses_old_data else "-")
            axes.plot(list(known), list(known.values()), label=label, **style)
        axes.set(xlabel="Session", ylabel="Test accuracy, classes so far (%)")
        axes.set_xticks(session_ticks(sessions))
    legend_beside(figure, *grid)
    return Plot(
        f"Accuracy by session: the mean over {runs_noun(subject.study)}. Dashed lines use the old "
        "images.",
        figure,
    )


def by_time(subject: Subject) -> Plot:
    methods: dict[str, list[Candidate]] = defaultdict(list)
    for row in sorted(subject.require_rows(), key=lambda row: row.epochs):
        methods[method_name(subject, row)] += [row] if row.train_seconds else []
    is_tested, numbers = subject.tests_new_classes, palette(subject)
    split, shown = ("Test", SUMMARY) if is_tested else ("Validation", ACCURACIES)
    figure, grid = panels(2, 2, 5) if is_tested else panels(1, 3, 2.6)
    for axes, (metric, name) in zip(grid, shown.items(), strict=True):
        for label, rows in methods.items():
            scores = {row: row.metrics if is_tested else row.validation_metrics for row in rows}
            known = [
                (r.train_seconds or 0, scores[r][metric].mean) for r in rows if metric in scores[r]
            ]
            if rows:
                style = series(numbers[rows[0].label], "-")
                axes.plot(*np.reshape(known, (-1, 2)).T, label=label, **style)
        axes.set(xlabel="Training time (s)", ylabel=f"{split} accuracy, {name} (%)")
        times = [x for line in axes.get_lines() for x in np.ravel(line.get_xdata())]
        if times and max(times) > 20 * min(times):
            axes.set_xscale("log")
            axes.xaxis.set(major_formatter="{x:g}", minor_formatter="")
    legend_beside(figure, grid[0])
    caption = (
        "Accuracy against the training time of all sessions (the paper's Figure 6). Each point is "
        "a separate run of one budget"
    )
    return Plot(f"{caption}; a benchmark can have several.", figure)


def top_trials(subject: Subject) -> Plot:
    study, trials = subject.sampled_trials()
    groups, numbers = by_technique(trials), palette(subject)
    baseline = study.baseline.value if study.baseline and not is_shortened(study) else None
    figure, (axes,) = panels(1, 1, 1 + 0.36 * len(groups))
    for place, (label, group) in enumerate(groups.items()):
        values = sorted((trial.value or 0 for trial in group), reverse=True)
        for part, fill in ((values[TOP_TRIALS:], "none"), (values[:TOP_TRIALS], "full")):
            axes.plot(part, [-place] * len(part), fillstyle=fill, **points(numbers[label]))
    axes.set_yticks(-np.arange(len(groups)), list(map(wrapped, groups)))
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
    numbers = palette(subject)
    for label, group in by_technique(trials).items():
        base, new = (
            [trial.metrics[metric] or 0 for trial in group] for metric in ("base_acc", "inc_acc")
        )
        axes.plot(base, new, label=label, **points(numbers[label]))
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
    axes.locator_params("x", integer=True, nbins=10, steps=None)
    legend_beside(figure, axes)
    caption = (
        "The best validation score to expect from so many random trials (Dodge et al., EMNLP 2019)."
    )
    return Plot(f"{caption} A curve that still rises would gain from more.", figure)


def expected_maximum(values: list[float], draws: int) -> float:
    return float(np.diff(np.linspace(0, 1, len(values) + 1) ** draws) @ np.sort(values))


def _trials_of(study: StudyResults) -> str:
    has_rungs = is_shortened(study) and not study.study.stage
    return f"trials of {study.name}{', at a ninth of the epochs' if has_rungs else ''}"
