"""Figures that read in print and with any colour vision: series differ in colour and in shape."""

import textwrap
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

# Okabe and Ito's palette, without its yellow, which is faint on paper.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#777777")
MARKERS = "osD^vP*X<>h"
LINES = ("-", "--", ":")
WIDTH = 7.5  # inches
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


def points(number: int) -> dict[str, Any]:
    return series(number, "none")


def panels(
    rows: int, columns: int, height: float, width: float = WIDTH
) -> tuple[Figure, list[Axes]]:
    figure = Figure((width, height), layout="constrained")
    return figure, list(figure.subplots(rows, columns, squeeze=False).flat)


def legend_beside(figure: Figure, axes: Axes, is_own: bool = False) -> None:
    """Add a legend to the figure, or with `is_own` to this panel alone."""
    # Labels are passed by hand, as matplotlib drops those starting with _.
    lines = [line for line in axes.get_lines() if not str(line.get_label()).startswith("_child")]
    labels = [wrapped(str(line.get_label())) for line in lines]
    if is_own:
        axes.legend(lines, labels, loc="upper left", bbox_to_anchor=(1, 1))
    else:
        figure.legend(lines, labels, loc="outside right upper")


def wrapped(label: str) -> str:
    return textwrap.fill(label.replace("+", "+ "), 26).replace("+ ", "+")
