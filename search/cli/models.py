"""`search predict`, `learn` and `export`."""

import csv
import sys
from collections.abc import Sequence
from dataclasses import replace

import search
from search.cli.flags import AsCsv, AsJson, takes
from search.cli.tables import show_blocks
from search.reporting.formatting import Grid, as_cell
from search.reporting.terminal import show_json
from search.requests.models import ExportRequest, LearnRequest, PredictRequest
from spaces.errors import InputError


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
    grid = Grid(["path", *["label", "score"] * len(ranks)])
    for found in predictions:
        grid.rows.append([found.path, *(c for label, p in found.top for c in (label, f"{p:.4f}"))])
    if as_csv:
        numbered = (f"{name}_{n + 1}" if n else name for n in ranks for name in ("label", "score"))
        rows: list[Sequence[object]] = [
            ["path", *numbered],
            *([as_cell(cell) for cell in row] for row in grid.rows),
        ]
        csv.writer(sys.stdout).writerows(rows)
    else:
        show_blocks(grid)


@takes(LearnRequest)
def learn(request: LearnRequest) -> None:
    """Add classes to a saved FSCIL model, from a few images and without the old ones."""
    search.learn.execute(request)


@takes(ExportRequest)
def export(request: ExportRequest) -> None:
    """Write a saved model as ONNX."""
    search.export.execute(request)
