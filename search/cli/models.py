"""`search fit`, `predict`, `evaluate`, `learn` and `export`."""

import csv
import sys
from collections.abc import Sequence
from dataclasses import replace

from typer import Exit

import search
from search.cli.flags import AsCsv, AsJson, takes
from search.cli.tables import show_blocks
from search.records import Evaluation, StudyStatus
from search.render.formatting import Grid, as_cell, counted, percent
from search.render.terminal import printing, show, show_json
from search.requests.fit import FitRequest
from search.requests.models import EvaluateRequest, ExportRequest, LearnRequest, PredictRequest
from spaces.errors import InputError

CONFUSIONS = 10


@takes(FitRequest)
def fit(request: FitRequest, as_json: AsJson = False) -> None:
    """Find the best model for a folder of photos within a time, and save it."""
    found = search.fit.execute(request)
    if isinstance(found, StudyStatus):
        raise Exit(1 if found.cancelled else 0)
    if as_json:
        show_json(found)
    else:
        show(*found.answer)


@takes(PredictRequest)
def predict(request: PredictRequest, as_json: AsJson = False, as_csv: AsCsv = False) -> None:
    """Label images with a saved model."""
    from trainers.data.listing import as_text

    if as_json and as_csv:
        raise InputError("Give --json or --csv, not both.")
    predictions = [replace(p, path=as_text(p.path)) for p in search.predict.execute(request)]
    if as_json:
        show_json(predictions)
        return
    ranks = range(max((len(found.top) for found in predictions), default=1))
    flags = [] if request.unknown is None else ["unknown"]
    grid = Grid(["path", *["label", "score"] * len(ranks), *flags])
    for found in predictions:
        cells = (cell for label, p in found.top for cell in (label, f"{p:.4f}"))
        grid.rows.append([found.path, *cells, *("yes" if found.unknown else "no" for _ in flags)])
    if as_csv:
        numbered = (f"{name}_{n + 1}" if n else name for n in ranks for name in ("label", "score"))
        rows: list[Sequence[object]] = [
            ["path", *numbered, *flags],
            *([as_cell(cell) for cell in row] for row in grid.rows),
        ]
        with printing():
            csv.writer(sys.stdout).writerows(rows)
    else:
        show_blocks(grid)


@takes(EvaluateRequest)
def evaluate(request: EvaluateRequest, as_json: AsJson = False) -> None:
    """Score a saved model on labelled images."""
    scores: Evaluation = search.evaluate.execute(request)
    if as_json:
        show_json(scores)
        return
    classes = Grid(["class", "images", "accuracy"])
    classes.rows.extend(
        [own.name, str(own.images), percent(own.accuracy)] for own in scores.classes
    )
    mistakes = Grid(["class", "taken for", "images"])
    mistakes.rows.extend(
        [c.name, c.taken_for, str(c.images)] for c in scores.confusions[:CONFUSIONS]
    )
    confusions: list[str | Grid] = ["The commonest confusions:", mistakes] if mistakes.rows else []
    show_blocks(
        f"Accuracy: {percent(scores.accuracy)}% of {counted(scores.images, 'image')}. With each "
        f"class counting the same: {percent(scores.balanced_accuracy)}%.",
        classes,
        *confusions,
    )


@takes(LearnRequest)
def learn(request: LearnRequest) -> None:
    """Add classes to a saved model, from a few images and without the old ones."""
    search.learn.execute(request)


@takes(ExportRequest)
def export(request: ExportRequest) -> None:
    """Write a saved model as ONNX."""
    search.export.execute(request)
