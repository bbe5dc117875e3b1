"""Scores from publications: read from a user's CSV file, and shown below a table's own rows."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from search.render.formatting import DROP, percent
from search.render.table import Cell, Table
from search.render.terminal import say
from spaces.errors import InputError
from trainers.data.table_file import Columns, read_columns
from trainers.validation.metrics import harmonic

Scores = dict[str, dict[str, float]]  # by method, then by metric
MAX_CSV_BYTES = 10**6
EXPECTED = "a header such as method,S0,S1,base,new or method,metric,value, and rows of scores"
# Each metric's names, in lower-case letters and digits alone. A session's is a number.
METRICS = {
    "acc_last": "acclast|last(acc)?|overall",
    "base_acc": "base(acc)?(last)?",
    "inc_acc": "(inc|new|novel)(acc)?(last)?",
    "harmonic": "harmonic(mean)?|hm",
    "aacc": "aacc|avg|average",
    "gacc": "gacc",
    "gacc_last": "gacclast",
    DROP: "pd",
    "score": "score",  # of whichever metric a ranking is by
}
SESSION = r"(?:accs|s|session)?(\d+)"
# A percentage may have a decimal comma, its sign, and an interval that is not shown.
NUMBER = r"([+-]?\d*[.,]?\d+(?:e[+-]?\d+)?)\s*%?(?:\s*±.*)?"
UNKNOWN = ("", "-", "–", "—", "n/a", "na", "nan")


def read_published(file: Path, dataset: str) -> Scores:
    """Read a file with a column for each metric, or with the columns `metric` and `value`.

    If it names several datasets, only the rows of this one count.
    """
    lines, columns = _columns_of(file)
    places = _rows_of(file, columns, dataset)
    is_long = {"metric", "value"} <= columns.keys()
    headers = [header for header in columns if header not in ("method", "dataset")]
    scores: Scores = {}
    left_out = {}
    for place in places:
        row = {
            header: unicodedata.normalize("NFC", cells[place]) for header, cells in columns.items()
        }
        cells = {row["metric"]: row["value"]} if is_long else {h: row[h] for h in headers}
        for name, text in cells.items():
            if not (metric := _metric_named(name)):
                left_out[name] = True
            elif text.lower() not in UNKNOWN:
                _add(scores, row["method"], metric, text, f"{file}, line {lines[place]}")
    values = [value for of_method in scores.values() for value in of_method.values()]
    if not values:
        raise InputError(f"{file} has no score of a known metric. It needs {EXPECTED}.")
    if max(values) <= 1:
        raise InputError(f"No score in {file} is above 1. Give percentages: 52.6, and not 0.526.")
    if left_out:
        say(f"{file}: these name no known metric, and are left out: {', '.join(left_out)}.")
    return scores


def completed(scores: Mapping[str, float], last_session: int) -> dict[str, float]:
    """Add the metrics that follow from a method's published ones."""
    known, last = dict(scores), f"acc_s{last_session}"
    if (accuracy := known.get(last, known.get("acc_last"))) is not None:
        known = {last: accuracy, "acc_last": accuracy} | known
        if "acc_s0" in known:
            known.setdefault(DROP, known["acc_s0"] - accuracy)
    if "base_acc" in known and "inc_acc" in known:
        known.setdefault("harmonic", harmonic(known["base_acc"], known["inc_acc"]))
    return known


def check_sessions(file: Path, scores: Scores, last_session: int) -> None:
    """Refuse scores of a protocol with more sessions, or with other numbers for them."""
    metrics = {metric for of_method in scores.values() for metric in of_method}
    sessions = [int(m.removeprefix("acc_s")) for m in metrics if m.startswith("acc_s")]
    if max(sessions, default=0) > last_session:
        raise InputError(
            f"{file} has scores of session {max(sessions)}, and the sessions here are 0 to "
            f"{last_session}. Cite scores of the same protocol, with the base session as 0."
        )


def with_cited_rows(table: Table, scores: Scores, metrics: Sequence[str], source: str) -> Table:
    """Add rows to a table whose first columns of numbers are these metrics."""
    blanks = [""] * (len(table.headers) - 1 - len(metrics))
    rows: list[list[Cell]] = [
        [f"{method} ({source})", *(percent(known.get(metric)) for metric in metrics), *blanks]
        for method, known in scores.items()
    ]
    return replace(table, rows=[*table.rows, *rows], cited=table.cited + len(rows))


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def _columns_of(file: Path) -> tuple[list[int], Columns]:
    if file.is_file() and file.stat().st_size > MAX_CSV_BYTES:
        raise InputError(f"{file} is larger than {MAX_CSV_BYTES} bytes.")
    lines, columns = read_columns(file, lambda cell: _plain(cell) == "method", EXPECTED)
    keys = ("method", "dataset", "metric", "value")
    named = {_plain(h) if _plain(h) in keys else h: cells for h, cells in columns.items()}
    if "method" not in named or len(named) < len(columns):
        raise InputError(f"{file} needs one column method: {EXPECTED}.")
    return lines, named


def _rows_of(file: Path, columns: Columns, dataset: str) -> list[int]:
    names = columns.get("dataset", [""] * len(columns["method"]))
    if len(set(map(_plain, names))) == 1:
        return list(range(len(names)))
    places = [place for place, name in enumerate(names) if _plain(name) == _plain(dataset)]
    others = ", ".join(
        repr(name) for name in dict.fromkeys(names) if _plain(name) != _plain(dataset)
    )
    if not places:
        raise InputError(f"{file} has no row of the dataset {dataset!r}. It has: {others}.")
    say(f"{file}: the rows of other datasets are left out: {others}.")
    return places


def _metric_named(name: str) -> str | None:
    if session := re.fullmatch(SESSION, _plain(name)):
        return f"acc_s{int(session[1])}"
    return next((m for m, names in METRICS.items() if re.fullmatch(names, _plain(name))), None)


def _add(scores: Scores, method: str, metric: str, text: str, place: str) -> None:
    if not method:
        raise InputError(f"{place} has no method.")
    number = re.fullmatch(NUMBER, text.replace("−", "-"), re.IGNORECASE)
    value = float(number[1].replace(",", ".")) if number else None
    if value is None or not (-100 if metric == DROP else 0) <= value <= 100:
        raise InputError(f"{place}: {metric} must be a number from 0 to 100, not {text!r}.")
    if scores.setdefault(method, {}).setdefault(metric, value) != value:
        raise InputError(f"{place} gives {method} a second {metric}. Give each row its own name.")
