"""The figure of what each model could have: base against new accuracy, as its offset moves."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes

from search.analysis import selection
from search.analysis.history import recipe_of
from search.reporting.content import Missing, Plot
from search.reporting.report_data import ReportData
from search.reporting.style import legend_beside, panels, series
from storage.studies import JobRow

BEST_TRIALS = 5
Models = Mapping[str, Sequence[JobRow]]  # by label, one job for each seed


def trade_offs(data: ReportData) -> Plot:
    tested = {label: [*row.last_jobs("test").values()] for label, row in data.rows.items()}
    sides = {"Validation": _with_curves(_validated(data)), "Test": _with_curves(tested)}
    if data.is_benchmark and sides["Test"]:  # the same rows once more would add nothing
        del sides["Validation"]
    if not (sides := {split: models for split, models in sides.items() if models}):
        raise Missing("It needs runs that recorded their curve, which --fresh trains anew.")
    figure, grid = panels(len(sides), 1, 3.7 * len(sides))
    for axes, (split, models) in zip(grid, sides.items(), strict=True):
        for number, (label, jobs) in enumerate(models.items()):
            _draw(axes, number, label, jobs)
        axes.set(
            xlabel=f"{split} accuracy, base classes (%)",
            ylabel=f"{split} accuracy, new classes (%)",
        )
        legend_beside(figure, axes, is_own=len(sides) > 1)
    return Plot(
        "Each line is one model after the last session, as an offset on the new classes' scores "
        "moves. The marker is the model as it is: at the offset chosen on validation if it has "
        "one, and else at 0. A line further out is a better model, wherever its marker lies. "
        "Both are means over seeds, so a marker may lie a little off its line.",
        figure,
    )


def _validated(data: ReportData) -> Models:
    """Return a search's finalists, a benchmark's rows, or else a study's best trials."""
    if data.is_benchmark:
        return {label: [*row.last_jobs("validation").values()] for label, row in data.rows.items()}
    if finalists := selection.confirmed(data.history):
        return {f"{n}. {own.recipe.method}": own.jobs for n, own in enumerate(finalists, start=1)}
    trials = data.history.listed(stage for stage in data.results.stages if stage.competes)
    best = [own.jobs[0] for own in selection.ranked(data.history, trials)[:BEST_TRIALS]]
    return {f"{n}. {recipe_of(job).method}": [job] for n, job in enumerate(best, start=1)}


def _with_curves(models: Models) -> Models:
    return {
        label: jobs
        for label, jobs in models.items()
        if jobs and all((job.result or {}).get("trade_off") for job in jobs)
    }


def _draw(axes: Axes, number: int, label: str, jobs: Sequence[JobRow]) -> None:
    results = [job.result or {} for job in jobs]
    curve = np.mean([result["trade_off"] for result in results], axis=0)
    point = np.mean([[r["metrics"]["base_acc"], r["metrics"]["inc_acc"]] for r in results], axis=0)
    (line,) = axes.plot(*curve.T, **series(number))
    line.set_marker("none")
    (marker,) = axes.plot(*point[:, None], label=label, clip_on=False, **series(number))
    marker.set_markersize(7)
