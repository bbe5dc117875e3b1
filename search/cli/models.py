"""`search predict`, `learn`, `export` and `check`."""

import csv
import logging
import sys
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from search.api.files import require_new, write_whole
from search.cli import options
from search.cli.tables import show_blocks
from search.execution.devices import find_devices
from search.extras import import_extra
from search.reporting.formatting import Grid, as_cell
from search.reporting.terminal import say, show, show_json
from spaces.errors import InputError
from trainers.results import JobFailed

Model = Annotated[Path, Argument(help="A file from `run --save`, `best --save` or `learn`.")]


def predict(
    model: Model,
    paths: Annotated[list[Path], Argument(help="Image files, or folders of them.")],
    top: Annotated[int, Option("--top", "--top-k", metavar="K", help="Labels for each image.")] = 1,
    skip_bad: options.SkipBad = False,
    device: options.Device = "auto",
    as_json: options.AsJson = False,
    as_csv: options.AsCsv = False,
) -> None:
    """Label images with a saved model."""
    if as_json and as_csv:
        raise InputError("Give --json or --csv, not both.")
    from search.api.inference import label_files
    from trainers.data.listing import as_text

    labelled = label_files(model, paths, top, device, skip_bad)
    predictions = [replace(found, path=as_text(found.path)) for found in labelled]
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


def learn(
    model: Model,
    path: Annotated[Path, Argument(help="A folder with a folder of images for each new class.")],
    save: Annotated[Path, Option(metavar="FILE", help="Where to write the new model.")],
    device: options.Device = "auto",
) -> None:
    """Add classes to a saved FSCIL model, from a few images and without the old ones."""
    require_new(save)
    from trainers.data.folder import new_classes_in
    from trainers.engine.hardware import configure_device
    from trainers.inference import learn_classes
    from trainers.model_file import TrainedModel

    configure_device(
        device := find_devices(device)[0], threads=1
    )  # as in a worker, to get the same model
    loaded, files = TrainedModel.load(model, device), new_classes_in(path)
    grown = learn_classes(loaded, files)
    write_whole(save, grown.to_bytes())
    learned = ", ".join(f"{name} ({len(own)} images)" for name, own in files.items())
    say(f"Learned {learned}. Wrote {save}, which knows {len(grown.card.class_names)} classes.")


def export(
    model: Model, onnx: Annotated[Path, Option(metavar="FILE", help="The ONNX file to write.")]
) -> None:
    """Write a saved model as ONNX."""
    require_new(onnx)
    import_extra("onnxscript", "onnx")
    from trainers.inference import to_onnx
    from trainers.model_file import TrainedModel

    loaded = TrainedModel.load(model, "cpu")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        write_whole(onnx, to_onnx(loaded))
    height, width = loaded.card.input_shape
    say(f"Wrote {onnx}. Its input is float32 [images, 3, {height}, {width}], RGB from 0 to 1.")


def check(
    method: Annotated[str, Argument(help="A plugin's name, or any method of `run`.")],
    settings: options.Settings = None,
) -> None:
    """Check in seconds that a method repeats, resumes, saves and ignores test labels."""
    from trainers.conformance import check_method
    from trainers.engine.hardware import configure_device

    configure_device("cpu", threads=1)
    passed = True
    try:
        for claim, holds in check_method(method, options.parse_settings(settings)):
            show(f"{'ok    ' if holds else 'FAILED'} {claim}")
            passed &= holds
    except JobFailed as error:
        show(f"FAILED {error}")
        passed = False
    raise Exit(0 if passed else 1)
