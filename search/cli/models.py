"""`search fit`, `predict`, `evaluate`, `learn` and `export`."""

from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import replace

from typer import Exit

import search
from search.cli.flags import AsCsv, AsJson, takes
from search.cli.tables import show_blocks, show_in_parts
from search.errors import UnreadableImages
from search.records import FitPlan, Prediction, StudyStatus
from search.render.formatting import clock, describe_workers, number
from search.render.progress import ProgressDisplay
from search.render.table import Cell, Table
from search.render.terminal import show, show_json, show_json_list, stdout
from search.requests.fit import FitRequest
from search.requests.models import EvaluateRequest, ExportRequest, LearnRequest, PredictRequest
from spaces.errors import InputError


@takes(FitRequest)
def fit(request: FitRequest, as_json: AsJson = False) -> None:
    """Find the best model for a folder of photos within a time, and save it."""
    found = search.fit.execute(request)
    if isinstance(found, StudyStatus):
        raise Exit(1 if found.cancelled else 0)
    if as_json:
        show_json(found)
    elif isinstance(found, FitPlan):
        _show_plan(found)
    else:
        show(*found.answer, *(["", "What to do next:", *found.advice] if found.advice else []))


def _show_plan(plan: FitPlan) -> None:
    sizes = ", ".join(f"{name} at {side} pixels" for name, side in plan.image_sizes.items())
    rows = [
        (s.stage, number(s.trials or None), number(s.epochs or None), clock(s.seconds))
        for s in plan.stages
    ]
    heads = [f"Heads in {s.stage}: {', '.join(s.heads)}." for s in plan.stages if s.heads]
    tuning = ["It stops sooner if fine-tuning cannot gain, or does not."] if plan.trainings else []
    show_blocks(
        f"{plan.study}: {plan.images} images in {plan.classes} classes, with {sizes}.",
        Table(["stage", "trials", "epochs", "time"], rows),
        [*heads, *plan.notes, *tuning],
        f"About {clock(plan.seconds)} in all. {describe_workers(plan.devices)} Nothing was stored.",
    )


@takes(PredictRequest)
def predict(request: PredictRequest, as_json: AsJson = False, as_csv: AsCsv = False) -> None:
    """Label images with a saved model."""
    if as_json and as_csv:
        raise InputError("Give --json or --csv, not both.")

    def deliver(batches: Iterable[list[Prediction]]) -> list[Prediction]:
        """Print each batch as it comes, and keep none."""
        from trainers.data.listing import as_text

        named = ([replace(p, path=as_text(p.path)) for p in batch] for batch in batches)
        asks_unknown = request.unknown is not None
        tables = (Table.of(_prediction_row(p, asks_unknown) for p in batch) for batch in named)
        no_rows = Table(["path", "label", "score", *(["unknown"] if asks_unknown else [])], [])
        # A bar would be drawn into the rows.
        with nullcontext() if stdout().is_terminal else ProgressDisplay():
            if as_json:
                show_json_list(named)
            else:
                show_in_parts(tables, no_rows, as_csv)
        return []

    search.predict.execute(request, deliver)


def _prediction_row(found: Prediction, asks_unknown: bool) -> dict[str, Cell]:
    row: dict[str, Cell] = {"path": found.path}
    for rank, (label, score) in enumerate(found.top, start=1):
        suffix = f"_{rank}" if rank > 1 else ""
        row |= {f"label{suffix}": label, f"score{suffix}": number(score, ".4f")}
    return row | {"unknown": "yes" if found.unknown else "no"} if asks_unknown else row


@takes(EvaluateRequest)
def evaluate(request: EvaluateRequest, as_json: AsJson = False) -> None:
    """Score a saved model on labelled images."""
    deliver = None if as_json else lambda answer: show_blocks(*answer.brief())
    try:
        scores = search.evaluate.execute(request, deliver)
    except UnreadableImages as error:
        if as_json and error.result:
            show_json(error.result)
        raise
    if as_json:
        show_json(scores)


@takes(LearnRequest)
def learn(request: LearnRequest, as_json: AsJson = False) -> None:
    """Add classes to a saved model, from a few images and without the old ones."""
    search.learn.execute(replace(request, on_learned=show_json if as_json else None))


@takes(ExportRequest)
def export(request: ExportRequest) -> None:
    """Write a saved model as ONNX."""
    search.export.execute(request)
