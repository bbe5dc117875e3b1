"""Our own charts on the dashboard, as Plotly's JSON."""

import html
from collections import defaultdict
from collections.abc import Sequence

from search.records import Estimate
from search.render.dashboard_overview import Overview
from search.render.formatting import counted, distinct_names
from search.render.style import COLOURS
from search.results.history import History
from storage.reuse import REUSED_FROM
from storage.schema import TRIAL
from storage.studies import JobRow, Json

BLUE, RED, GREEN, PINK = COLOURS[:4]
GREY, FAINT, CLEAR = "#808080", "rgba(128,128,128,0.25)", "rgba(0,0,0,0)"  # for both themes
STATES = {"complete": BLUE, "running": GREEN, "fail": RED, "reused": PINK, "waiting": GREY}
MOST_TICKS, ROW_PIXELS = 20, 52
UNITS = {"hours": 3600, "minutes": 60}


def rows_chart(overview: Overview, objective: str) -> Json:
    """Draw each row's validation and test score. The chosen one is first, then the next best."""
    chosen = None if overview.chosen is None else overview.rows[overview.chosen]
    rows = sorted(overview.rows, key=lambda row: (row is not chosen, -(row.validation or 0)))
    traces = [
        _estimates("validation", BLUE, [row.validation_metrics.get(objective) for row in rows], 0),
        _estimates("test", RED, [row.metrics.get(objective) for row in rows], 0.2),
    ]
    names = list(map(_text, distinct_names([(row.name, row.recipe.params) for row in rows])))
    if chosen:
        names[0] = f"<b>{names[0]} (chosen)</b>"
    above = {"xref": "paper", "x": 0, "xanchor": "left", "yshift": 14, "showarrow": False}
    return _chart(
        "Scores, with 95% intervals",
        [trace for trace in traces if trace["x"]],
        f"{objective} in %",
        {"visible": False, "range": [len(rows) - 0.5, -0.6]},
        annotations=[above | {"y": place, "text": name} for place, name in enumerate(names)],
        height=170 + ROW_PIXELS * len(rows),
    )


def _estimates(name: str, colour: str, found: Sequence[Estimate | None], shift: float) -> Json:
    known = {place + shift: estimate for place, estimate in enumerate(found) if estimate}
    ends = [(e.mean, *(e.interval or (e.mean, e.mean))) for e in known.values()]
    return {
        "name": name,
        "mode": "markers",
        "marker": {"color": colour, "size": 9, "symbol": "diamond" if shift else "circle"},
        "x": [mean for mean, _, _ in ends],
        "y": list(known),
        "error_x": {
            "array": [high - mean for mean, _, high in ends],
            "arrayminus": [mean - low for mean, low, _ in ends],
            "width": 0,
        },
        "hovertemplate": "%{x:.1f}",
    }


def timeline(history: History, jobs: Sequence[JobRow]) -> Json:
    """Draw a mark for every job, however short it was.

    optuna-dashboard's timeline has only the last hundred trials, draws a short one too thin to
    see, and stretches back to the day on which a reused trial was first run.
    """
    spans = {job.id: _spans(history, job) for job in jobs}
    times = [time for each in spans.values() for span in each for time in span]
    first, last = min(times, default=0), max(times, default=0)
    unit = next((name for name in UNITS if last - first > 3 * UNITS[name]), "seconds")
    stages = {study.id: study.stage for study in history.studies}
    has_stages = len({job.study_id for job in jobs}) > 1

    points: dict[str, list[tuple[object, ...]]] = defaultdict(list)
    ticks: dict[str, int] = {}
    for place, job in enumerate(jobs):
        method, stage = (job.result or job.spec)["method"], stages[job.study_id]
        name = f"trial {job.number}" if job.role == TRIAL else method
        ticks.setdefault(_text(stage if has_stages and stage else name), place)
        hover = _text(f"{stage or ''} {name}")
        state = "reused" if REUSED_FROM in (job.result or {}) else job.state.lower()
        never_ran = (first, first) if state == "reused" else (last, last)
        for span in spans[job.id] or [never_ran]:
            ends = [((time - first) / UNITS.get(unit, 1), place, hover) for time in span]
            points[state] += [*ends, (None, None, None)]  # which breaks the line
    traces = [
        dict(zip(("x", "y", "hovertext"), zip(*points[state], strict=True), strict=True))
        | {"name": state, "mode": "lines+markers", "hoverinfo": "text+name"}
        | {"line": {"color": colour, "width": 5}, "marker": {"symbol": "square", "size": 5}}
        for state, colour in STATES.items()
        if points[state]
    ]
    kept: list[str] = []
    for label, place in ticks.items():
        if not kept or place - ticks[kept[-1]] >= len(jobs) / MOST_TICKS:
            kept.append(label)
    y_axis = {"tickvals": [ticks[t] for t in kept], "ticktext": kept, "range": [len(jobs), -1]}
    title = f"Timeline of {counted(len(jobs), 'job')}"
    return _chart(title, traces, f"{unit} since the first began", y_axis, height=450)


def _spans(history: History, job: JobRow) -> list[tuple[float, float]]:
    """List when workers had the job. One that took another's result has that one's times."""
    if attempts := history.attempts.get(job.id):
        return [(attempt.started_at, attempt.seen_at) for attempt in attempts]
    if job.attempt and job.started_at:
        return [(job.started_at, job.finished_at or job.started_at)]
    return []


def _chart(title: str, traces: list[Json], x_title: str, y_axis: Json, **more: object) -> Json:
    axis = {"gridcolor": FAINT, "zeroline": False, "automargin": True}
    layout = {
        "title": {"text": f"<b>{title}</b>", "x": 0, "font": {"size": 16}},
        "xaxis": axis | {"title": {"text": x_title}, "rangemode": "nonnegative"},
        "yaxis": axis | y_axis,
        "showlegend": True,
        "legend": {"orientation": "h", "y": 1, "yanchor": "bottom"},
        "margin": {"l": 10, "r": 10, "t": 90, "b": 50},
        "font": {"color": GREY},
        "paper_bgcolor": CLEAR,
        "plot_bgcolor": CLEAR,
        "uirevision": "kept",  # a zoom outlasts the next update
    }
    return {"data": [trace | {"cliponaxis": False} for trace in traces], "layout": layout | more}


def _text(name: str) -> str:
    """Plotly reads some tags of HTML, links among them."""
    return html.escape(name, quote=False)
