"""Write a saved model as ONNX, and check the file before it appears."""

import logging
import time
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

from search.api.files import require_new, write_through
from search.api.inference import RATE_IS_OF_BASE_CLASSES, files_at
from search.api.labelled import read_labelled
from search.api.model import Model
from search.api.scenes import Truth, scenes_of
from search.api.use_case import use_case
from search.extras import import_extra
from search.records import Prediction
from search.render.formatting import as_size, counted
from search.render.progress import ProgressDisplay
from search.render.rule_sentences import describe_rule, describe_rule_scores
from search.render.terminal import say
from search.requests.models import UNKNOWN_RATE, ExportRequest
from search.results.rule import rule_scores
from spaces.errors import InputError
from trainers.data.archives import through_archive
from trainers.data.findings import Findings
from trainers.data.table_file import is_table
from trainers.model.exported import OnnxFile, quantise, read_picture
from trainers.model.exporting import save_onnx
from trainers.model.file import Card, TrainedModel
from trainers.runtime.progress import announced, log
from trainers.runtime.results import JobFailed

CHECKED, MEASURED = 300, 16  # images at most: to compare, and for ranges and times
STRETCHES = ((1, 1), (1.3, 1.9), (1.7, 0.8))  # of the stored shape, for the sample photos
TOLERANCE = 0.05  # of a probability. A few pixels are rounded the other way
LEAST_AGREEMENT, USABLE_AGREEMENT = 99, 75  # in percent: without a warning, and in 8 bits at all


@use_case(ExportRequest)
def export(request: ExportRequest) -> Path:
    """Write a saved model as ONNX, which takes pictures of any size, and check that file.

    Example:
        search.export("grown.safetensors", "grown.onnx", check="more")
    """
    require_new(file := Path(request.onnx))
    if request.int8 and not request.check:
        raise InputError("--int8 changes some labels. Give --check FOLDER, to measure how many.")
    for module in ("onnxscript", "onnxruntime"):
        import_extra(module, "onnx")
    model = TrainedModel.load(Path(request.model), "cpu", precision="float32")
    if request.int8 and model.card.rule:
        model = model.with_rule(model.card.rule.unmeasured())
    card, rate, findings = model.card, request.unknown, list[str]()
    # The rate would not hold for classes that were learned from a few shots.
    if rate is None and card.calibration and card.sessions == 1:
        rate = UNKNOWN_RATE

    def write(draft: Path) -> None:
        read = Findings()
        files, truth = _images(Path(request.check), card, read) if request.check else ([], {})
        expected = _predictions(request.model, request.check, files, rate) if request.check else []
        with TemporaryDirectory(dir=draft.parent) as folder:
            exact = Path(folder, "exact.onnx") if request.int8 else draft
            save_onnx(model, exact, rate)
            _require_same_arithmetic(OnnxFile(exact), model)
            if request.int8:
                measured = [found.path for found in expected[:: 1 + len(expected) // MEASURED]]
                quantise(exact, draft, (read_picture(path, card.draft_size) for path in measured))
                findings.append(_gain(exact, draft, card, measured))
        if expected:
            labels, sentences = _comparison(OnnxFile(draft), card, expected, request.int8)
            scores = _accuracies(Path(request.model), card, expected, labels, truth, read)
            findings.extend([*sentences, *scores])

    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), ProgressDisplay():
        beside = write_through(write, file)
    say(f"Wrote {file}. Its input is uint8 [images, height, width, RGB], upright and of any size.")
    for weights in beside:
        say(f"Its weights are in {weights}. Keep that file beside it, under that name.")
    say(*_outputs(request, card, rate), *findings)
    if not request.check:
        say("It computes what predict does on sample photos. To compare on yours, give --check.")
    return file


def _outputs(request: ExportRequest, card: Card, rate: float | None) -> Iterator[str]:
    flags = f"flags about {100 * rate:g}% of known images too" if rate else "is always false"
    if rate and request.int8:
        flags += ", or more in 8 bits"
    yield f"Its outputs are probabilities, label and unknown, which {flags}."
    if rate and card.sessions > 1:
        yield RATE_IS_OF_BASE_CLASSES
    if card.rule:
        yield describe_rule(card.rule)
    if card.rule and request.int8:
        yield "The recall was measured before rounding to 8 bits, so this file promises none."


def _images(path: Path, card: Card, findings: Findings) -> tuple[list[str], Truth]:
    """List the images at a path, and the class of each one that `evaluate` would score."""
    files, problems = ([], {}) if is_table(path) else files_at([through_archive(path)])
    try:
        by_class = read_labelled(path, "test", card, findings).files
    except InputError as error:
        if not files:
            raise InputError(*problems.values() or error.args) from None
        log.info("These images give no scores: %s", error)
        by_class = {}
    truth = {file: name for name in card.class_names for file in by_class.get(name, ())}
    listed = [*files, *(file for labelled in by_class.values() for file in labelled)]
    return list({Path(file).absolute(): file for file in listed}.values()), truth


def _predictions(
    model_file: str | Path, folder: str | Path, files: Sequence[str], rate: float | None
) -> list[Prediction]:
    """Label some of a folder's images as `predict` does, in the model's own precision."""
    places = np.linspace(0, len(files) - 1, min(CHECKED, len(files))).round().astype(int)
    model = Model(TrainedModel.load(Path(model_file), "cpu"))
    chosen, classes = [files[place] for place in places], len(model.class_names)
    if not (found := model.predict(chosen, top=classes, unknown=rate, skip_bad=True)):
        raise InputError(f"No image in {folder} can be read.")
    return found


def _require_same_arithmetic(onnx: OnnxFile, model: TrainedModel) -> None:
    from sklearn.datasets import load_sample_images

    height, width = model.card.stored_shape
    photos = [Image.fromarray(pixels) for pixels in load_sample_images().images]
    for taller, wider in STRETCHES:
        size = round(wider * width), round(taller * height)
        pictures = np.stack([np.asarray(photo.resize(size)) for photo in photos])
        gap = np.abs(onnx.run(pictures)[0] - Model(model).probabilities(pictures)).max()
        if not gap <= TOLERANCE:
            raise JobFailed(
                f"The ONNX graph's probabilities differ from the model's by {gap:.2f}, so no file "
                "was written. Upgrade torch, onnxscript and onnxruntime, or fit another backbone."
            )


def _gain(exact: Path, small: Path, card: Card, files: Sequence[str]) -> str:
    def size(file: Path) -> str:
        return as_size(sum(part.stat().st_size for part in file.parent.iterdir() if part.is_file()))

    def speed(file: Path) -> float:
        onnx, started = OnnxFile(file), time.perf_counter()
        for path in files:
            onnx.run(read_picture(path, card.draft_size)[None])
        return len(files) / (time.perf_counter() - started)

    return (
        f"In 8 bits it takes {size(small)} in place of {size(exact)}, and labels "
        f"{speed(small):.1f} images a second here in place of {speed(exact):.1f}."
    )


def _comparison(
    onnx: OnnxFile, card: Card, expected: Sequence[Prediction], is_rounded: bool
) -> tuple[list[str], list[str]]:
    """Return the file's labels, and how they agree with the expected ones."""
    labels, gaps, flags = [], [], []
    for found in announced(expected, len(expected), "Checked {} of {} images."):
        (shares,), (label,), (unknown,) = onnx.run(read_picture(found.path, card.draft_size)[None])
        labels.append(card.class_names[label])
        gaps.append(np.abs(shares - list(map(dict(found.top).get, card.class_names))).max())
        flags.append((unknown, bool(found.unknown)))
    agreement = 100 * np.mean(np.equal(labels, [found.label for found in expected]))
    if is_rounded and agreement < USABLE_AGREEMENT:
        raise JobFailed(
            f"In 8 bits this model agrees with predict on only {agreement:.1f}% of the labels, so "
            "no file was written. Leave out --int8."
        )
    flagged, flagged_by_predict = np.array(flags).T
    sentences = [
        f"On {counted(len(expected), 'image')}, it agrees with predict on {agreement:.1f}% of the "
        f"labels and {100 * np.mean(flagged == flagged_by_predict):.1f}% of the unknown flags. An "
        f"image's probabilities differ by {np.mean(gaps):.3f} on average, and by {max(gaps):.3f} "
        "at most."
    ]
    if is_rounded and flagged.any():
        sentences.append(
            f"It flags {100 * flagged.mean():.1f}% of them as unknown, and predict "
            f"{100 * flagged_by_predict.mean():.1f}%."
        )
    if agreement < LEAST_AGREEMENT:
        sentences.append(
            f"Warning: that is under {LEAST_AGREEMENT}%, so judge this file by its own scores."
        )
    return labels, sentences


def _accuracies(
    model_file: Path,
    card: Card,
    checked: Sequence[Prediction],
    file_labels: Sequence[str],
    truth: Truth,
    findings: Findings,
) -> Iterator[str]:
    """Score the checked images. As in `evaluate`, known scenes do not count."""
    files = [found.path for found in checked]
    labelled = {file: truth[file] for file in files if file in truth}
    if not labelled:
        yield "None of them is labelled with one of the model's classes, so there are no scores."
        return
    try:
        scenes = scenes_of(model_file, card, labelled, None, findings)
    except InputError as error:  # which is no reason to withhold the file
        yield f"These images give no scores. {error}"
        return
    seen = scenes.seen
    unseen = labelled.keys() - (seen or set())
    labels_by = {"predict": [found.label for found in checked], "This file": file_labels}
    for who, labels in labels_by.items() if unseen else ():
        pairs = [(truth[f], label) for f, label in zip(files, labels, strict=True) if f in unseen]
        right = 100 * np.mean([true == label for true, label in pairs])
        rule = f" {describe_rule_scores(rule_scores(card.rule, pairs))}" if card.rule else ""
        yield f"{who} is right on {right:.1f}% of {counted(len(pairs), 'labelled image')}.{rule}"
    if scenes.learned_mistakes:
        yield (
            f"Those scores may be too high: it has learned "
            f"{len(scenes.learned_mistakes)} of these from a list of mistakes."
        )
    if seen is None:
        yield "Those scores say nothing of new images if the model was trained on these."
    elif seen:
        yield f"No score counts the {counted(len(seen), 'image')} of scenes that it was fitted on."
