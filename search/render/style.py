"""Figures that read in print and with any colour vision: series differ in colour and in shape."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from search.render.formatting import BREAKS

# The terminal imports the figures' modules, so matplotlib waits until one is drawn.
if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

COLOURS = (
    # Okabe and Ito's palette, without its yellow, which is faint on paper.
    *("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#777777"),
    *("#882255", "#999933", "#332288", "#8C510A"),  # darker ones, for a longer table
    *("#E6194B", "#117733", "#911EB4", "#44AA99", "#F032E6", "#88CC22", "#800000", "#B39DDB"),
)
MARKERS = "osD^vP*X<>hpd8H"
LINES = ("-", "--", ":", "-.")
WIDTH = 7.5  # inches
MAX_TICKS = 12  # and markers on a line
LABEL_WIDTH = 32  # characters
LEGEND_MARGIN = 0.3  # inches
SETTINGS: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "text.parse_math": False,  # a name may have $ in it
    "pdf.fonttype": 42,
}


def series(number: int, line: str | None = None) -> dict[str, Any]:
    return {
        "color": COLOURS[number % len(COLOURS)],
        "marker": MARKERS[number % len(MARKERS)],
        "linestyle": line or LINES[number // len(COLOURS) % len(LINES)],
        "markersize": 5,
        "linewidth": 1.2,
    }


def curve(number: int, length: int, line: str | None = None) -> dict[str, Any]:
    """Style a series of this many points. On a long one, markers would hide the line."""
    step = -(-length // MAX_TICKS) or 1
    return series(number, line) | {"markevery": (number % step, step)}


def session_ticks(sessions: range) -> list[int]:
    """Name every session, or round numbers where there are too many."""
    from matplotlib.ticker import MaxNLocator

    if len(sessions) <= MAX_TICKS:
        return list(sessions)
    locator = MaxNLocator(8, steps=[1, 2, 5, 10], integer=True)
    return [int(t) for t in locator.tick_values(sessions[0], sessions[-1]) if int(t) in sessions]


def points(number: int) -> dict[str, Any]:
    return series(number, "none")


def panels(
    rows: int, columns: int, height: float, width: float = WIDTH
) -> tuple[Figure, list[Axes]]:
    from matplotlib.figure import Figure

    figure = Figure((width, height), layout="constrained")
    return figure, list(figure.subplots(rows, columns, squeeze=False).flat)


def budget_panels(titles: Sequence[str], height: float) -> tuple[Figure, list[Axes]]:
    """Stack panels on the same scales, so that budgets can be compared."""
    figure, grid = panels(len(titles), 1, height * max(1, 0.8 * len(titles)))
    for axes, title in zip(grid, titles, strict=True):
        axes.set_title(title)
    for axes in grid[1:]:
        axes.sharex(grid[0])
        axes.sharey(grid[0])
    return figure, grid


def legend_beside(figure: Figure, *axes: Axes, per_panel: bool = False) -> None:
    """Name these panels' series once each, beside the figure or `per_panel` beside the first.

    The figure grows as tall as its legend needs.
    """
    # Labels are passed by hand, as matplotlib drops those starting with _.
    lines = {str(line.get_label()): line for panel in axes for line in panel.get_lines()}
    lines = {label: line for label, line in lines.items() if not label.startswith("_child")}
    entries = list(lines.values()), list(map(wrapped, lines))
    if per_panel:
        legend = axes[0].legend(*entries, loc="upper left", bbox_to_anchor=(1, 1))
    else:
        legend = figure.legend(*entries, loc="outside right upper")
    needed = legend.get_window_extent().height / figure.dpi + LEGEND_MARGIN
    if per_panel:  # each panel gets an equal share, less the labels below it
        needed = (needed + LEGEND_MARGIN) * len(figure.axes)
    figure.set_figheight(max(figure.get_figheight(), needed))


def wrapped(label: str) -> str:
    """Wrap a label at its spaces, and a long name between its parts."""
    marked = BREAKS.sub(lambda found: " " if found[0] else "\0 ", label)
    lines = textwrap.wrap(marked, LABEL_WIDTH, break_on_hyphens=False)
    return "\n".join(lines).replace("\0 ", "").replace("\0", "")
