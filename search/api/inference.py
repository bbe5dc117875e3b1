"""Use a saved model: label images, export it."""

import logging
import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from search.api.files import require_new, write_through
from search.api.model import Model, collected, set_aside
from search.api.use_case import use_case, variadic
from search.errors import UnreadableImages
from search.execution.devices import find_devices
from search.extras import import_extra
from search.records import Prediction
from search.render.progress import ProgressDisplay
from search.render.terminal import say
from search.requests.models import (
    ExportRequest,
    LoadModelRequest,
    PredictRequest,
)
from spaces.errors import InputError
from trainers.data.archives import is_archive, unpacked
from trainers.data.findings import Findings, summarised
from trainers.data.listing import images_in
from trainers.model.exporting import describe_steps, save_onnx
from trainers.model.file import TrainedModel
from trainers.runtime.progress import log

Batches = Iterator[list[Prediction]]


@use_case(LoadModelRequest)
def load_model(request: LoadModelRequest) -> Model:
    """Open a saved model once, to label any number of images with it.

    Example:
        model = search.load_model("teen.safetensors")
        print(model.class_names, model.module)
    """
    return Model(_load(request))


def _all_of(batches: Batches) -> list[Prediction]:
    with ProgressDisplay():
        return collected(batches)


@variadic
@use_case(PredictRequest)
def predict(
    request: PredictRequest, deliver: Callable[[Batches], list[Prediction]] = _all_of
) -> list[Prediction]:
    """Label image files, or all those in folders and archives, with a saved model.

    If some cannot be read, it labels all others and then raises `UnreadableImages`.

    Example:
        for found in search.predict("teen.safetensors", "more", top=3):
            print(found.path, found.label, found.score)
    """
    archives = {unpacked(path): path for path in map(Path, request.paths) if is_archive(path)}
    folders = {archive: folder for folder, archive in archives.items()}
    files, problems = _files_at([folders.get(path, path) for path in map(Path, request.paths)])
    if not files:
        raise InputError(*problems.values())
    batches = Model(_load(request)).predict_batches(
        files, top=request.top, unknown=request.unknown, skip_bad=request.skip_bad
    )
    batches = ([_named_by(archives, found) for found in batch] for batch in batches)
    return deliver(_failing_with(set_aside(problems, request.skip_bad), batches))


@use_case(ExportRequest)
def export(request: ExportRequest) -> Path:
    """Write a saved model as ONNX.

    Example:
        search.export("grown.safetensors", "grown.onnx")
    """
    require_new(file := Path(request.onnx))
    import_extra("onnxscript", "onnx")
    model = TrainedModel.load(Path(request.model), "cpu", precision="float32")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        beside = write_through(partial(save_onnx, model), file)
    height, width = model.card.input_shape
    say(f"Wrote {file}. Its input is float32 [images, 3, {height}, {width}], RGB from 0 to 1.")
    for weights in beside:
        say(f"Its weights are in {weights}. Keep that file beside it, under that name.")
    say(describe_steps(model.card))
    return file


def _load(request: LoadModelRequest) -> TrainedModel:
    return TrainedModel.load(Path(request.model), find_devices(request.device)[0])


def _files_at(paths: Sequence[str | Path]) -> tuple[list[str], dict[str, str]]:
    """List the images, and return a sentence for each path that gives none."""
    files, problems = [], {}
    for path in (str(Path(path)) for path in paths):
        findings = Findings()
        if os.path.isdir(path):  # noqa: PTH112 (Path's raises where it may not look)
            found = list(images_in(path, findings))
            lack = f"There are no images in {path}."
        else:
            found = [path] if os.path.lexists(path) else []
            lack = f"There is no file or folder {path}."
        files += found
        if not found:
            problems[path] = lack
        problems |= {p.path: p.message for p in findings.problems if p.severity == "error"}
        for line in summarised(p for p in findings.problems if p.severity == "warning"):
            log.warning("Warning: %s", line)
    return list(dict.fromkeys(files)), problems


def _named_by(archives: Mapping[Path, Path], found: Prediction) -> Prediction:
    """Name an unpacked image as `inbox.zip/1.jpg`, and not by its place in the cache."""
    for folder, archive in archives.items():
        if Path(found.path).is_relative_to(folder):
            return replace(found, path=str(archive / Path(found.path).relative_to(folder)))
    return found


def _failing_with(problems: dict[str, str], batches: Batches) -> Batches:
    """Yield all batches, and then raise one error for these problems and for their own."""
    try:
        yield from batches
    except UnreadableImages as error:
        problems = problems | error.problems
    if problems:
        raise UnreadableImages(problems)
