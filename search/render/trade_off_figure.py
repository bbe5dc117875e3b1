"""The figure of what each model could have: base against new accuracy, as its offset moves."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from search.render.content import Missing, Plot
from search.render.palette import by_budget, palette
from search.render.report_data import ReportData
from search.render.style import LINES, budget_panels, legend_beside, panels, series
from search.results import selection
from search.results.candidate import Candidate
from spaces.experiment import Split
from storage.studies import JobRow

BEST_TRIALS = 5


@dataclass(frozen=True)
class Model:
    label: str
    method: str  # whose colour it has
    jobs: Sequence[JobRow]  # one for each seed


@dataclass(frozen=True)
class Panel:
    title: str
    split: Split
    models: Sequence[Model]


def trade_offs(data: ReportData) -> Plot:
    shown = _of_rows(data, "test")
    if not data.is_benchmark:
        shown = [*_with_curves([Panel("", "validation", _leaders(data))]), *shown]
    elif not shown:  # beside the test scores, the same rows once more would add nothing
        shown = _of_rows(data, "validation")
    if not shown:
        raise Missing("It needs runs that recorded their curve, which --fresh trains anew.")
    if data.is_benchmark:
        figure, grid = budget_panels([panel.title for panel in shown], 3.7)
    else:
        figure, grid = panels(len(shown), 1, 3.7 * len(shown))
    numbers = palette(data)
    for axes, panel in zip(grid, shown, strict=True):
        drawn = Counter[str]()  # several finalists of one method differ in their lines
        for model in panel.models:
            line = LINES[drawn[model.method] % len(LINES)]
            _draw(axes, model, series(numbers[model.method], line))
            drawn[model.method] += 1
        axes.set(
            xlabel=f"{panel.split.capitalize()} accuracy, base classes (%)",
            ylabel=f"{panel.split.capitalize()} accuracy, new classes (%)",
        )
        if not data.is_benchmark:
            legend_beside(figure, axes, is_own=len(shown) > 1)
    if data.is_benchmark:
        legend_beside(figure, *grid)
    return Plot(
        "Each line is one model after the last session, as an offset on the new classes' scores "
        "moves. The marker is the model as it is: at the offset chosen on validation if it has "
        "one, and else at 0. A line further out is a better model, wherever its marker lies. "
        "Both are means over seeds, so a marker may lie a little off its line.",
        figure,
    )


def _of_rows(data: ReportData, split: Split) -> list[Panel]:
    def models(rows: Mapping[str, Candidate]) -> list[Model]:
        return [Model(n, row.label, [*row.last_jobs(split).values()]) for n, row in rows.items()]

    return _with_curves([Panel(t, split, models(rows)) for t, rows in by_budget(data).items()])


def _leaders(data: ReportData) -> list[Model]:
    """Return a search's finalists, or else a study's best trials."""
    trials = data.history.listed(stage for stage in data.results.stages if stage.competes)
    best = selection.confirmed(data.history) or selection.ranked(data.history, trials)[:BEST_TRIALS]
    rows = {row.recipe: row.label for row in reversed(data.comparison.candidates)}
    return [
        Model(f"{n}. {own.recipe.method}", rows.get(own.recipe, own.recipe.method), own.jobs)
        for n, own in enumerate(best, start=1)
    ]


def _with_curves(wanted: Sequence[Panel]) -> list[Panel]:
    def has_curve(model: Model) -> bool:
        return bool(model.jobs) and all((job.result or {}).get("trade_off") for job in model.jobs)

    kept = (Panel(own.title, own.split, [*filter(has_curve, own.models)]) for own in wanted)
    return [panel for panel in kept if panel.models]


def _draw(axes: Axes, model: Model, style: dict[str, Any]) -> None:
    results = [job.result or {} for job in model.jobs]
    curve = np.mean([result["trade_off"] for result in results], axis=0)
    point = np.mean([[r["metrics"]["base_acc"], r["metrics"]["inc_acc"]] for r in results], axis=0)
    axes.plot(*curve.T, **style)[0].set_marker("none")
    axes.plot(*point[:, None], label=model.label, clip_on=False, **style)[0].set_markersize(7)
