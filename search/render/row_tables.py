"""The tables of a comparison's rows. Their captions can stand in anyone's paper."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from search.render.answer import Missing
from search.render.cited import check_sessions, completed, read_published, with_cited_rows
from search.render.commands import relative
from search.render.formatting import (
    ACCURACIES,
    DROP,
    MEANINGS,
    SUMMARY,
    UNKNOWN,
    coverage,
    duration,
    number,
    percent,
    runs_noun,
    scores_table,
    with_interval,
)
from search.render.paper import dataset_name, with_paper_rows
from search.render.subject import Subject
from search.render.table import Cell, Mark, Number, Table
from search.results.candidate import Candidate
from spaces.errors import InputError
from trainers.data.splits import rehearsed_sizes

Rows = Mapping[Candidate, str]  # with their labels
# What a method may bring of its own: its letter, its key in a result's protocol, and its name.
USES = {
    "O": ("old_data", "old images"),
    "V": ("views", "views of its own"),
    "T": ("teacher", "a teacher"),
    "S": ("own_solver", "a solver of its own in some stage"),
}
COSTS = (
    "What each method was picked by, and what it costs. FLOPs are for scoring one image with all "
    "of its views. Times count a shared first stage and any rehearsal in full, and compare only "
    "on one kind of device."
)
OF_FROZEN = " They leave out computing the frozen backbone's features, which can take far longer."


def by_session(subject: Subject, rows: Rows) -> Table:
    columns, objective = _session_columns(subject), subject.study.objective
    shots = "each with its own shots" if subject.study.seeds_have_own_shots() else "for these shots"
    means = f"seeds, {shots}"
    if subject.study.repeats():
        means = "all runs, with its 95% interval"
    caption = (
        f"Test accuracy in % after each session: the mean over {means}. "
        "Base, new and their harmonic mean are after the last session. aAcc and gAcc are means "
        "over all sessions, of accuracy and of generalised accuracy. PD is the first session "
        "minus the last."
    )
    if objective in columns.values() and objective != "harmonic":
        caption += f" {objective} is {MEANINGS[objective]}."
    uses = list(map(_uses, rows))
    if used := [f"{k} {name}" for k, (_, name) in USES.items() if any(k in each for each in uses)]:
        caption += f" A method uses: {', '.join(used)}."
    caption += f" {subject.describe_flips()}"
    scores = [
        (label, row.metrics | ({DROP: row.drop} if row.drop else {})) for row, label in rows.items()
    ]
    table = scores_table("method", scores, columns.items(), caption)
    return replace(
        table,
        headers=[*table.headers, "uses"],
        rows=[[*cells, "".join(letters)] for cells, letters in zip(table.rows, uses, strict=True)],
        divide=1 + len(subject.study.experiment.task_sizes),
    )


def comparison(subject: Subject) -> Table:
    """Return the table by session with its best cells marked, and the cited rows below."""
    rows, experiment = subject.require_rows(), subject.study.experiment
    table, metrics = by_session(subject, rows), list(_session_columns(subject))
    cells = [list(row) for row in table.rows]
    short = {row: label for row, label in rows.items() if len(row.outcomes) < len(row.row.runs)}
    ranked = [
        line
        for line, row in zip(cells, rows, strict=True)
        if not (row.recipe.has_full_data or row in short)
    ]
    _mark_best(ranked, lowest_in=1 + metrics.index(DROP))
    caption = f"{table.caption} In a full column, the best is bold and the second underlined."
    if full := [label for row, label in rows.items() if row.recipe.has_full_data]:
        caption += f" Not few-shot, and so not ranked: {'; '.join(full)}."
    if short:
        counts = (f"{name} ({len(r.outcomes)} of {len(r.row.runs)})" for r, name in short.items())
        caption += (
            f" Lacking some {runs_noun(subject.study)}, and so not ranked: {'; '.join(counts)}."
        )
    if not subject.tests_new_classes:
        caption += " Whatever needs test images of the new classes is unmeasured."
    marked = replace(table, rows=cells, caption=caption)
    return with_paper_rows(_with_published_rows(subject, marked, metrics), experiment, metrics)


def _with_published_rows(subject: Subject, table: Table, metrics: list[str]) -> Table:
    if subject.published is None:
        return table
    experiment = subject.study.experiment
    scores, last = (
        read_published(subject.published, dataset_name(experiment)),
        len(experiment.task_sizes) - 1,
    )
    check_sessions(subject.published, scores, last)
    rows = {method: completed(known, last) for method, known in scores.items()}
    if not any(metric in known for known in rows.values() for metric in metrics):
        headers = ", ".join(table.headers[1 : 1 + len(metrics)])
        raise InputError(f"{subject.published} has none of the table's columns: {headers}.")
    return with_cited_rows(table, rows, metrics, "cited").noted(
        "Cited rows are as published, under their own protocols. They are not ranked or tested."
    )


def _session_columns(subject: Subject) -> dict[str, str]:
    sessions, objective = range(len(subject.study.experiment.task_sizes)), subject.study.objective
    columns = {f"acc_s{session}": f"S{session}" for session in sessions} | SUMMARY
    columns |= {"harmonic": "harmonic", DROP: "PD"}
    return columns if objective in ACCURACIES else columns | {objective: objective}


def _uses(row: Candidate) -> list[str]:
    """Return the letters of what a row has beyond the shared protocol."""
    declared = row.outcomes[0].last.get("protocol", {}) if row.outcomes else {}
    declared = declared | {"old_data": row.uses_old_data}
    return [letter for letter, (key, _) in USES.items() if declared.get(key)]


def _mark_best(rows: list[list[Cell]], lowest_in: int) -> None:
    """Mark the two best values of each column. Cells that read the same share a mark."""
    for place, column in enumerate(zip(*rows, strict=True)):
        values = [cell.value for cell in column if isinstance(cell, Number) and cell.value]
        if len(values) < max(2, len(column)):  # a row that was not measured there might be better
            continue
        best = sorted(set(values), key=float, reverse=place != lowest_in)
        marks: dict[str, Mark] = dict(zip(best, ("best", "second"), strict=False))
        for row, cell in zip(rows, column, strict=True):
            if isinstance(cell, Number):
                row[place] = replace(cell, mark=marks.get(cell.value))


def validation(subject: Subject) -> Table:
    objective, experiment = subject.study.objective, subject.study.experiment
    rows = subject.require_rows().items()
    scores = [(label, row.validation_metrics) for row, label in rows if row.validation_metrics]
    if not scores:
        raise Missing("No row has been validated yet.")
    caption = f"Validation accuracy in % after the last session. Rows are picked by {objective}."
    if experiment.validation == "rehearsal":
        base, *new = rehearsed_sizes(experiment.task_sizes)
        caption += (
            f" This is a rehearsal: {sum(new)} old classes, cut down to the shots, play the new "
            f"ones beside {base} others. With fewer classes than the real task, it is easier."
        )
    if subject.results.history.has_fresh_rehearsals:
        caption += " Each seed has its own draw of it. Only finalists were scored on those draws."
    if experiment.validation == "shots":
        caption += " The new classes are scored on their shots, each left out in turn."
    return scores_table("method", scores, ({objective: objective} | ACCURACIES).items(), caption)


def costs(subject: Subject) -> Table:
    return Table.of((_costs(subject, row) for row in subject.require_rows()), _of_costs(subject))


def costs_so_far(subject: Subject) -> Table:
    """Return the costs of unfinished rows too, with the runs that they lack and their trials."""
    rows = []
    for row in subject.labels:
        done, asked = len(row.outcomes), len(row.row.runs)
        runs = Number(f"{done} of {asked}") if done < asked else done
        rows.append(_costs(subject, row) | {runs_noun(subject.study): runs, "trials": row.trials})
    return Table.of(rows, _of_costs(subject))


def _of_costs(subject: Subject) -> str:
    caption = COSTS + OF_FROZEN if subject.study.experiment.is_frozen else COSTS
    return caption + coverage(row.metrics.get(subject.study.objective) for row in subject.rows)


def _costs(subject: Subject, row: Candidate) -> dict[str, Cell]:
    objective, flops, size = subject.study.objective, row.cost("flops"), row.cost("parameters")
    return {
        "method": subject.labels[row],
        f"{objective}, validation": percent(row.validation),
        f"{objective}, test": with_interval(row.metrics.get(objective)),
        runs_noun(subject.study): len(row.outcomes),
        "GFLOPs": number(flops / 1e9, ".3g") if flops else UNKNOWN,
        "parameters": Number(f"{size / 1e6:.3g}M", f"{size:.0f}") if size else UNKNOWN,
        "all sessions": duration(row.train_seconds),
        "last update": duration(row.cost("update_seconds")),
    }


def protocol(subject: Subject) -> Table:
    def cells(row: Candidate) -> dict[str, Cell]:
        declared = row.outcomes[0].last.get("protocol", {})
        nothing, stages = "none" if declared else "not recorded", declared.get("stages", {})
        return {
            "method": subject.labels[row],
            "old images": "yes" if row.uses_old_data else "no",
            "own views": declared.get("views") or nothing,
            "teacher": declared.get("teacher") or nothing,
            "own solver": declared.get("own_solver", "not recorded") or nothing,
            "pretraining": relative(declared.get("pretraining") or nothing),
            "stages": ", ".join(f"{name.replace('_', ' ')} {n}" for name, n in stages.items()),
            "epochs": row.epochs,
            "trials": row.trials,
        }

    return Table.of(
        map(cells, subject.require_rows()),
        "The protocol of each method. None sees a test image in any choice, and none uses "
        "AutoAugment. Trials are those that tuned it. " + subject.describe_flips(),
    )


def error_rates(subject: Subject) -> Table:
    base, rows = subject.study.experiment.task_sizes[0], []
    for row, label in subject.require_rows().items():
        by_run = [_errors(outcome.confusions(subject.results.db), base) for outcome in row.outcomes]
        cells: dict[str, Cell] = {"method": label}
        for name in by_run[0]:
            mean = float(np.mean([errors[name] for errors in by_run]))
            form = ".3g" if name == "never predicted" else ".3f"
            cells[name] = UNKNOWN if np.isnan(mean) else number(mean, form)
        rows.append(cells)
    return Table.of(
        rows,
        "Errors after the last session. FP is 1 minus the mean precision of the classes, where "
        "one that is never predicted has 0; FN is 1 minus their mean recall. The last two are "
        "shares of the new and of the base images.",
    )


def _errors(counts: NDArray[np.int64], base: int) -> dict[str, float]:
    is_tested, of_base, of_new = counts.any(axis=1), counts[:base], counts[base:]
    hits, true, predicted = (
        n[is_tested] for n in (counts.diagonal(), counts.sum(1), counts.sum(0))
    )
    return {
        "FP rate": 1 - np.mean(hits / predicted.clip(min=1)),
        "FN rate": 1 - np.mean(hits / true),
        "never predicted": np.sum(predicted == 0),
        "new as base": of_new[:, :base].sum() / of_new.sum() if of_new.any() else np.nan,
        "base as new": of_base[:, base:].sum() / of_base.sum(),
    }


def per_class(subject: Subject) -> Table:
    rows, sizes = subject.showcase(), subject.study.experiment.task_sizes
    matrices = [subject.confusions(row) for row in rows]
    sessions = np.repeat(range(len(sizes)), sizes).tolist()
    cells = [
        [
            subject.class_names[n],
            sessions[n],
            *(percent(100 * m[n, n] / m[n].sum()) for m in matrices),
        ]
        for n in np.flatnonzero(matrices[0].any(axis=1))
    ]
    runs = runs_noun(subject.study)
    caption = f"Test accuracy in % of each class after the last session, over all {runs}."
    caption += subject.order_note
    return Table(["class", "session", *(subject.labels[row] for row in rows)], cells, caption)
