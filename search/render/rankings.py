"""The figure of how a ranking of methods differs from another benchmark's, or a published one."""

import csv
import re
from pathlib import Path

from search.render.answer import Missing, Plot
from search.render.palette import palette
from search.render.remedies import report_command
from search.render.style import panels, series
from search.render.subject import Subject
from search.results.results import read_results
from spaces.errors import InputError

MAX_CSV_BYTES = 10**6


def rank_shift(subject: Subject) -> Plot:
    against, metric, name = subject.against, subject.rank_by, subject.results.name
    ours = _scores(subject, metric)
    theirs = {}  # no default: the paper prints only the ranking that its Figure 5 ends at
    if against and against.lower().endswith(".csv"):
        theirs = read_scores(Path(against), metric)
    elif against is not None:
        theirs = _scores(Subject(read_results(subject.results.db, against)), metric)
    common = [method for method in ours if method in theirs]
    if against is None or len(common) < 2:
        raise Missing(
            "It needs an earlier ranking with two of these methods: another benchmark, or a CSV "
            f"with the columns method and {metric}, such as each method's published score.",
            report_command(name, "--against", "NAME-OR-FILE.csv"),
        )
    figure, (axes,) = panels(1, 1, 0.9 + 0.3 * len(common), width=5.5)
    # Tied methods share the better rank, and stand in rows of their own.
    places = [sorted(common, key=lambda method: -side[method]) for side in (theirs, ours)]
    numbers = {label.lower(): number for label, number in reversed(palette(subject).items())}
    for method in common:
        axes.plot([0, 1], [order.index(method) for order in places], **series(numbers[method]))
        for x, (side, order) in enumerate(zip((theirs, ours), places, strict=True)):
            rank = 1 + sum(side[other] > side[method] for other in common)
            text = f"{rank}. {method} ({side[method]:.1f})"
            axes.text(
                1.1 * x - 0.05, order.index(method), text, ha=("right", "left")[x], va="center"
            )
    axes.set_xticks([0, 1], [Path(against).name, name])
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
    column = metric if metric in header else "score"
    if not {"method", column} <= set(header):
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


def _scores(subject: Subject, metric: str) -> dict[str, float]:
    """Return each method's score at its largest budget."""
    rows = sorted(subject.require_rows(), key=lambda row: row.epochs)
    return {row.label.lower(): row.metrics[metric].mean for row in rows if metric in row.metrics}
