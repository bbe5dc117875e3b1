"""`search fit`, `predict`, `evaluate`, `learn` and `export`."""

from dataclasses import replace

from typer import Exit

import search
from search.cli.flags import AsCsv, AsJson, takes
from search.cli.tables import show_blocks, show_csv
from search.records import Evaluation, Prediction, StudyStatus
from search.render.formatting import class_table, counted, number, percent
from search.render.table import Cell, Table
from search.render.terminal import show, show_json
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
    rows = [_prediction_row(found, request.unknown is not None) for found in predictions]
    no_rows = ["path", "label", "score", *([] if request.unknown is None else ["unknown"])]
    (show_csv if as_csv else show_blocks)(Table.of(rows) if rows else Table(no_rows, []))


def _prediction_row(found: Prediction, asks_unknown: bool) -> dict[str, Cell]:
    row: dict[str, Cell] = {"path": found.path}
    for rank, (label, score) in enumerate(found.top, start=1):
        suffix = f"_{rank}" if rank > 1 else ""
        row |= {f"label{suffix}": label, f"score{suffix}": number(score, ".4f")}
    return row | {"unknown": "yes" if found.unknown else "no"} if asks_unknown else row


@takes(EvaluateRequest)
def evaluate(request: EvaluateRequest, as_json: AsJson = False) -> None:
    """Score a saved model on labelled images."""
    scores: Evaluation = search.evaluate.execute(request)
    if as_json:
        show_json(scores)
        return
    rows = [(c.name, c.taken_for, c.images) for c in scores.confusions[:CONFUSIONS]]
    mistakes = Table(["class", "taken for", "images"], rows, "The commonest confusions:")
    show_blocks(
        f"Accuracy: {percent(scores.accuracy)}% of {counted(scores.images, 'image')}. With each "
        f"class counting the same: {percent(scores.balanced_accuracy)}%.",
        class_table(scores.classes),
        *([mistakes] if rows else []),
    )


@takes(LearnRequest)
def learn(request: LearnRequest) -> None:
    """Add classes to a saved model, from a few images and without the old ones."""
    search.learn.execute(request)


@takes(ExportRequest)
def export(request: ExportRequest) -> None:
    """Write a saved model as ONNX."""
    search.export.execute(request)
