"""Use a saved model: label images, learn more classes, export it."""

import logging
import warnings
from collections.abc import Iterator
from pathlib import Path

from search.api.files import require_new, write_whole
from search.api.use_case import use_case, variadic
from search.execution.devices import find_devices
from search.extras import import_extra
from search.records import Prediction
from search.reporting.terminal import say
from search.requests.models import ExportRequest, LearnRequest, PredictRequest
from spaces.errors import InputError
from trainers.data.findings import Findings
from trainers.data.folder import new_classes_in
from trainers.data.listing import images_in
from trainers.data.views import EVALUATION_BATCH
from trainers.engine.hardware import training_on
from trainers.engine.progress import announced, log
from trainers.inference import learn_classes, probabilities, read_for, to_onnx
from trainers.model_file import TrainedModel


@variadic
@use_case(PredictRequest)
def predict(request: PredictRequest) -> list[Prediction]:
    """Label image files, or all those in folders, with a saved model.

    Example:
        for found in search.predict("teen.safetensors", "more", top=3):
            print(found.path, found.label, found.score)
    """
    files = list(dict.fromkeys(file for path in request.paths for file in _files_at(Path(path))))
    model = TrainedModel.load(Path(request.model), find_devices(request.device)[0])
    names, predictions = model.card.class_names, []
    starts = range(0, len(files), EVALUATION_BATCH)
    for start in announced(starts, len(starts), "Labelled {} of {} batches."):
        images, unreadable = read_for(model, files[start : start + EVALUATION_BATCH])
        for problem in unreadable.values():
            if not request.skip_bad:
                raise InputError(f"{problem} Remove it, or give --skip-bad.")
            log.warning("Warning: %s It is skipped.", problem)
        if len(images):
            scores, labels = probabilities(model, images).topk(min(request.top, len(names)))
            for file, own, ranked in zip(
                images.store.files, scores.tolist(), labels.tolist(), strict=True
            ):
                best = tuple(
                    (names[label], score) for label, score in zip(ranked, own, strict=True)
                )
                predictions.append(
                    Prediction(path=file, label=best[0][0], score=best[0][1], top=best)
                )
    return predictions


@use_case(LearnRequest)
def learn(request: LearnRequest) -> Path:
    """Add classes to a saved FSCIL model, from a few images and without the old ones.

    Example:
        search.learn("teen.safetensors", "more", "grown.safetensors")
    """
    require_new(file := Path(request.save))
    device = find_devices(request.device)[0]
    with training_on(device, threads=1):  # as in a worker, to get the same model
        model = TrainedModel.load(Path(request.model), device)
        shots = new_classes_in(Path(request.path))
        grown = learn_classes(model, shots)
    write_whole(file, grown.to_bytes())
    learned = ", ".join(f"{name} ({len(own)} images)" for name, own in shots.items())
    say(f"Learned {learned}. Wrote {file}, which knows {len(grown.card.class_names)} classes.")
    return file


@use_case(ExportRequest)
def export(request: ExportRequest) -> Path:
    """Write a saved model as ONNX.

    Example:
        search.export("grown.safetensors", "grown.onnx")
    """
    require_new(file := Path(request.onnx))
    import_extra("onnxscript", "onnx")
    model = TrainedModel.load(Path(request.model), "cpu")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        write_whole(file, to_onnx(model))
    height, width = model.card.input_shape
    say(f"Wrote {file}. Its input is float32 [images, 3, {height}, {width}], RGB from 0 to 1.")
    return file


def _files_at(path: Path) -> Iterator[str]:
    if not path.exists():
        raise InputError(f"There is no file or folder {path}.")
    if not path.is_dir():
        yield str(path)
        return
    findings = Findings()
    if not (files := list(images_in(str(path), findings))):
        raise InputError(f"There are no images in {path}.")
    for problem in findings.problems:
        log.warning("Warning: %s", problem.message)
    yield from files
