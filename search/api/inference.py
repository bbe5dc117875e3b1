"""Use a saved model: label images, score it, teach it more, export it."""

import logging
import warnings
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean

from search.api.files import require_new, write_whole
from search.api.model import Model
from search.api.use_case import use_case, variadic
from search.execution.devices import find_devices
from search.extras import import_extra
from search.records import ClassAccuracy, Confusion, Evaluation, Prediction
from search.render.formatting import counted
from search.render.progress import ProgressDisplay
from search.render.terminal import say
from search.requests.models import (
    EvaluateRequest,
    ExportRequest,
    LearnRequest,
    LoadModelRequest,
    PredictRequest,
)
from spaces.errors import InputError, guess
from trainers.data.findings import Findings
from trainers.data.folder import classes_in
from trainers.data.listing import images_in
from trainers.engine.hardware import training_on
from trainers.model.exporting import describe_steps, to_onnx
from trainers.model.file import TrainedModel
from trainers.model.inference import by_known_name, learn_classes
from trainers.runtime.progress import log


@use_case(LoadModelRequest)
def load_model(request: LoadModelRequest) -> Model:
    """Open a saved model once, to label any number of images with it.

    Example:
        model = search.load_model("teen.safetensors")
        print(model.class_names, model.module)
    """
    return Model(_load(request))


@variadic
@use_case(PredictRequest)
def predict(request: PredictRequest) -> list[Prediction]:
    """Label image files, or all those in folders, with a saved model.

    Example:
        for found in search.predict("teen.safetensors", "more", top=3):
            print(found.path, found.label, found.score)
    """
    files = list(dict.fromkeys(file for path in request.paths for file in _files_at(Path(path))))
    with ProgressDisplay():
        return Model(_load(request)).predict(
            files, top=request.top, unknown=request.unknown, skip_bad=request.skip_bad
        )


@use_case(EvaluateRequest)
def evaluate(request: EvaluateRequest) -> Evaluation:
    """Score a saved model on labelled images.

    Example:
        print(search.evaluate("teen.safetensors", "images/test").accuracy)
    """
    model = _load(request)
    depth = request.class_depth or model.card.experiment.class_depth
    found = classes_in(Path(request.path), "test", depth)
    files, known = by_known_name(model, found), model.card.class_names
    left_out = tuple(name for name in files if name not in known)
    if len(left_out) == len(files):
        raise InputError(
            f"The model knows none of the classes in {request.path}: {', '.join(left_out)}. "
            f"Name each folder after one of: {', '.join(known)}."
        )
    for name in left_out:
        log.warning(
            "Warning: the model has no class %r, so it is left out.%s", name, guess(name, known)
        )
    truth = {file: name for name in known for file in files.get(name, ())}
    with ProgressDisplay():
        predictions = Model(model).predict(list(truth), skip_bad=request.skip_bad)
    if not predictions:
        raise InputError(f"No image in {request.path} can be read.")
    pairs = Counter((truth[found.path], found.label) for found in predictions)
    totals = Counter(truth[found.path] for found in predictions)
    recalls = {name: 100 * pairs[name, name] / count for name, count in totals.items()}
    return Evaluation(
        images=len(predictions),
        accuracy=100 * sum(pairs[name, name] for name in totals) / len(predictions),
        balanced_accuracy=fmean(recalls.values()),
        classes=tuple(
            ClassAccuracy(name=name, images=totals[name], accuracy=recalls[name])
            for name in sorted(recalls, key=recalls.__getitem__)
        ),
        confusions=tuple(
            Confusion(name=name, taken_for=label, images=count)
            for (name, label), count in pairs.most_common()
            if name != label
        ),
        left_out=left_out,
    )


@use_case(LearnRequest)
def learn(request: LearnRequest) -> Path:
    """Add classes to a saved model, from a few images and without the old ones.

    A model of `fit` also takes more images of the classes that it knows.

    Example:
        search.learn("teen.safetensors", "more", "grown.safetensors")
    """
    require_new(file := Path(request.save))
    device = find_devices(request.device)[0]
    # One thread, as in a worker, to get the same model.
    with training_on(device, threads=1), ProgressDisplay():
        model = TrainedModel.load(Path(request.model), device)
        depth = request.class_depth or model.card.experiment.class_depth
        grown, images = learn_classes(model, classes_in(Path(request.path), "train", depth))
    write_whole(file, grown.to_bytes())
    names, counts = grown.card.class_names, Counter(images.labels.tolist())
    learned = ", ".join(f"{names[n]} ({counted(count, 'image')})" for n, count in counts.items())
    say(f"Learned {learned}. Wrote {file}, which knows {len(names)} classes.")
    return file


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
        write_whole(file, to_onnx(model))
    height, width = model.card.input_shape
    say(f"Wrote {file}. Its input is float32 [images, 3, {height}, {width}], RGB from 0 to 1.")
    say(describe_steps(model.card))
    return file


def _load(request: LoadModelRequest) -> TrainedModel:
    return TrainedModel.load(Path(request.model), find_devices(request.device)[0])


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
