"""Use a saved model: open it, and label images."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from search.api.model import Model, collected, set_aside
from search.api.use_case import use_case, variadic
from search.errors import UnreadableImages
from search.execution.devices import find_devices
from search.records import Prediction
from search.render.progress import ProgressDisplay
from search.render.rule_sentences import describe_rule
from search.render.terminal import say
from search.requests.models import (
    LoadModelRequest,
    PredictRequest,
)
from spaces.errors import InputError
from trainers.data.archives import is_archive, unpacked
from trainers.data.findings import Findings, summarised
from trainers.data.listing import images_in
from trainers.model.file import TrainedModel
from trainers.runtime.progress import log

Batches = Iterator[list[Prediction]]

RATE_IS_OF_BASE_CLASSES = (
    "The share of known images that are flagged as unknown holds for the base classes. Images of "
    "the classes that it learned from a few shots can be flagged far more often."
)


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
    files, problems = files_at([folders.get(path, path) for path in map(Path, request.paths)])
    if not files:
        raise InputError(*problems.values())
    model = Model(trained := _load(request))
    if model.rule:
        say(describe_rule(model.rule))
    if request.unknown and trained.card.sessions > 1:
        say(RATE_IS_OF_BASE_CLASSES)
    batches = model.predict_batches(
        files, top=request.top, unknown=request.unknown, skip_bad=request.skip_bad
    )
    batches = ([_named_by(archives, found) for found in batch] for batch in batches)
    return deliver(_failing_with(set_aside(problems, request.skip_bad), batches))


def _load(request: LoadModelRequest) -> TrainedModel:
    return TrainedModel.load(Path(request.model), find_devices(request.device)[0])


def files_at(paths: Sequence[str | Path]) -> tuple[list[str], dict[str, str]]:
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
