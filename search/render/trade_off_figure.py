"""The figure of what each model could have: base against new accuracy, as its offset moves."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from search.render.answer import Missing, Plot
from search.render.formatting import runs_noun
from search.render.palette import Palette, by_budget
from search.render.style import LINES, budget_panels, legend_beside, panels, series
from search.render.subject import Subject
from search.results import selection
from search.results.results import StudyResults
from spaces.benchmark import BenchmarkDefinition
from spaces.experiment import Split
from storage.studies import JobRow

BEST_TRIALS = 5


@dataclass(frozen=True)
class Curve:
    method: str  # whose name and colour it has
    jobs: Sequence[JobRow]  # one for each seed
    rank: str = ""  # goes before the name of a finalist or a trial


Panel = tuple[str, Split, list[Curve]]  # with its title


def trade_offs(subject: Subject) -> Plot:
    is_benchmark = isinstance(subject.study, BenchmarkDefinition)
    shown = _of_rows(subject, "test")
    if not is_benchmark:
        shown = _panel("", "validation", _leaders(subject.results)) + shown
    elif not shown:  # beside the test scores, the same rows once more would add nothing
        shown = _of_rows(subject, "validation")
    if not shown:
        raise Missing("It needs runs that recorded their curve, which --fresh trains anew.")
    if is_benchmark:
        figure, grid = budget_panels([title for title, _, _ in shown], 3.7)
    else:
        figure, grid = panels(len(shown), 1, 3.7 * len(shown))
    palette = Palette(subject)
    for axes, (_, split, curves) in zip(grid, shown, strict=True):
        drawn = Counter[str]()  # several finalists of one method differ in their lines
        for curve in curves:
            style = series(palette.number(curve.method), LINES[drawn[curve.method] % len(LINES)])
            drawn[curve.method] += 1
            results = [job.result or {} for job in curve.jobs]
            line = np.mean([result["trade_off"] for result in results], axis=0)
            point = ([np.mean([r["metrics"][m] for r in results])] for m in ("base_acc", "inc_acc"))
            axes.plot(*line.T, **style)[0].set_marker("none")
            label = curve.rank + palette.name(curve.method)
            style |= {"markersize": 7, "fillstyle": "none"}  # so that none hides another
            axes.plot(*point, label=label, clip_on=False, **style)
        axes.set(
            xlabel=f"{split.capitalize()} accuracy, base classes (%)",
            ylabel=f"{split.capitalize()} accuracy, new classes (%)",
        )
        if not is_benchmark:
            legend_beside(figure, axes, per_panel=len(shown) > 1)
    if is_benchmark:
        legend_beside(figure, *grid)
    return Plot(
        "Each line is one model after the last session, as an offset on the new classes' scores "
        "moves. The marker is the model as it is: at the offset chosen on validation if it has "
        "one, and else at 0. A line further out is a better model, wherever its marker lies. "
        f"Both are means over {runs_noun(subject.study)}, so a marker may lie a little off its "
        "line.",
        figure,
    )


def _of_rows(subject: Subject, split: Split) -> list[Panel]:
    shown = []
    for title, rows in by_budget(subject).items():
        curves = (Curve(r.label, list(r.last_jobs(split).values())) for r in rows)
        shown += _panel(title, split, curves)
    return shown


def _leaders(results: StudyResults) -> list[Curve]:
    """Return a search's finalists, or else a study's best trials."""
    history = results.history
    trials = history.listed(stage for stage in results.stages if stage.competes)
    best = selection.confirmed(history) or selection.ranked(history, trials)[:BEST_TRIALS]
    labels = {row.recipe: row.label for row in reversed(results.comparison.candidates)}
    return [
        Curve(labels.get(s.recipe, s.recipe.method), s.jobs, f"{rank}. ")
        for rank, s in enumerate(best, start=1)
    ]


def _panel(title: str, split: Split, curves: Iterable[Curve]) -> list[Panel]:
    """Return a panel of the curves that every seed has recorded, or none if there are none."""
    kept = [c for c in curves if c.jobs and all((j.result or {}).get("trade_off") for j in c.jobs)]
    return [(title, split, kept)] if kept else []
