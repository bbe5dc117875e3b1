"""Teach a saved model more images, and say what that has changed."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from search.api.files import require_new
from search.api.labelled import read_labelled
from search.api.saving import write_model
from search.api.use_case import use_case
from search.execution.devices import find_devices
from search.records import Learned, Relabelled
from search.render.advice import on_corrections
from search.render.formatting import CLASSES_LISTED, counted, ranged, some_of
from search.render.progress import ProgressDisplay
from search.render.rule_sentences import renewal_findings
from search.render.terminal import say
from search.requests.models import LearnRequest
from search.results.pairing import Paired, paired
from search.results.review import Review, as_accuracy
from spaces.errors import InputError
from trainers.data.files import Files
from trainers.data.findings import Findings
from trainers.engine.hardware import training_on
from trainers.model.class_edits import ClassEdits
from trainers.model.cross_validation import expectation_for
from trainers.model.file import Card, TrainedModel
from trainers.model.learning import Lesson, learn_classes
from trainers.model.names import learn_names
from trainers.model.private_file import read_private
from trainers.run.start import locate_backbone
from trainers.validation.expectation import Expectation


@use_case(LearnRequest)
def learn(request: LearnRequest) -> Path:
    """Add classes to a saved model, from a few images and without the old ones.

    A model of `fit` also takes more images of the classes that it knows, and new labels for the
    images that it knows. It can forget a class, and any model can rename one.

    Example:
        search.learn("teen.safetensors", "more", "grown.safetensors", on_learned=print)
    """
    if request.save is None:
        raise InputError("Give --save FILE, for the new model.")
    if request.path is None and not (request.forget or request.rename):
        raise InputError("Give the images to learn, or --forget or --rename.")
    require_new(file := Path(request.save))
    device = find_devices(request.device)[0]
    # One thread, as in a worker, to get the same model.
    with training_on(device, threads=1), ProgressDisplay():
        old = TrainedModel.load(Path(request.model), device)
        if old.card.experiment.one_task and not old.known:
            old = replace(old, known=read_private(Path(request.model)))
        edits = ClassEdits.parse(request.rename or (), request.forget or (), old.card.class_names)
        findings = Findings()
        files = edits.on_files(_files(request, old.card, findings))
        lesson = Lesson(edits.on_model(old), Counter())
        # New names alone change nothing else, so a rule keeps its threshold and its promise.
        refits = bool(files) or len(lesson.model.card.class_names) < len(old.card.class_names)
        if refits:
            lesson = learn_classes(lesson.model, files, findings, is_changed=bool(edits))
        text_tower = locate_backbone(str(request.text_tower)) if request.text_tower else None
        learn_names(lesson.model, text_tower)
        was, now = _expectation(old), _expectation(lesson.model)

    before, after = (as_accuracy(each.overall) if each else None for each in (was, now))
    answer = [_expected(old, lesson.model, was, now)]
    if now and now.overall and not now.marks.scored.all():
        lacking = [lesson.model.card.class_names[n] for n in np.flatnonzero(now.marks.scored == 0)]
        listed = some_of(lacking, CLASSES_LISTED)
        answer.append(f"Not measured, as they have only one scene to train on: {listed}.")
    if now and now.marks.unconfirmed.any():
        answer.append(on_corrections(has_rule=bool(lesson.model.card.rule)))
    if lesson.relabelled and was and now:
        old_names = [edits.renamed.get(name, name) for name in old.card.class_names]
        new = _review(lesson.model, lesson.model.card.class_names, now)
        answer += _on_unchanged_labels(paired(new, _review(old, old_names, was), "the old model"))
    if old.card.rule and refits:
        answer += renewal_findings(lesson.model.card.rule, old.card.experiment)
    names = lesson.model.card.class_names
    private_file = write_model(lesson.model, file, f", which knows {len(names)} classes")
    kept = (edits.renamed.get(n, n) for n in old.card.class_names if n not in edits.forgotten)
    emptied = tuple(name for name in dict.fromkeys(kept) if name not in names)
    learned = Learned(
        file=file,
        private_file=private_file,
        added=dict(lesson.added),
        relabelled=tuple(
            Relabelled(old=first, new=second, images=count)
            for (first, second), count in lesson.relabelled.items()
        ),
        removed=(*edits.forgotten, *emptied),
        renamed=dict(edits.renamed),
        before=before,
        after=after,
        rule=lesson.model.card.rule,
        answer=(*_changes(edits, lesson, emptied), *answer),
    )
    for sentence in learned.answer:
        say(sentence)
    if request.on_learned:
        request.on_learned(learned)
    return file


def _files(request: LearnRequest, card: Card, findings: Findings) -> Files:
    if request.path is None:
        if request.fixes:
            raise InputError("To learn a table of fixes alone, give it without --fixes.")
        return {}
    files, former = read_labelled(
        request.path, "train", card, findings, request.class_depth, request.fixes
    )
    findings.corrected.update(former)
    return files


def _expectation(model: TrainedModel) -> Expectation | None:
    if not (model.known and model.card.experiment.is_frozen):
        return None
    head, device = model.card.recipe().part("head"), model.preprocessing.device
    return expectation_for(head, model.known, device)


def _review(model: TrainedModel, class_names: Sequence[str], expectation: Expectation) -> Review:
    """Return as much of one as pairing needs."""
    assert model.known
    marks, keys = replace(expectation.marks, relabelled={}), list(map(str, model.known.keys))
    return Review(
        class_names=class_names, marks=marks, predicted=marks.labels, confidences=None, hashes=keys
    )


def _on_unchanged_labels(found: Paired) -> Iterator[str]:
    if gain := found.gain:
        yield (
            f"On the {counted(found.images, 'image')} whose labels stayed, it changes by "
            f"{gain.value:+.1f} points ({gain.low:+.1f} to {gain.high:+.1f})."
        )


def _changes(edits: ClassEdits, lesson: Lesson, removed: tuple[str, ...]) -> Iterator[str]:
    if edits.forgotten:
        yield f"Forgot {', '.join(edits.forgotten)}."
    for was, now in edits.renamed.items():
        yield f"The class {was} is now {now}."
    if lesson.added:
        added = (f"{name} ({counted(count, 'image')})" for name, count in lesson.added.items())
        yield f"Learned {', '.join(added)}."
    for (was, now), count in lesson.relabelled.items():
        yield f"Replaced the label {was} by {now} on {counted(count, 'image')}."
    if removed:
        yield f"Removed the classes that have no image left: {', '.join(removed)}."


def _estimate(model: TrainedModel, expectation: Expectation | None, when: str) -> str:
    classes, overall = len(model.card.class_names), expectation.overall if expectation else None
    if not (overall and (accuracy := as_accuracy(overall))):
        return f"unknown {when}, on {classes}"
    some = f"{overall.classes} of the " if overall.classes < classes else ""
    return f"{ranged(accuracy)} {when}, on {some}{classes}"


def _expected(
    old: TrainedModel, new: TrainedModel, was: Expectation | None, now: Expectation | None
) -> str:
    if (was and was.overall) or (now and now.overall):
        return (
            f"Expected accuracy: {_estimate(old, was, 'before')} classes, and "
            f"{_estimate(new, now, 'after')}."
        )
    if not old.known:
        cause = "this model keeps no images to hold out"
    elif not old.card.experiment.is_frozen:
        cause = "the backbone was fine-tuned on the old images, so they would flatter it"
    else:
        cause = "no class has a second scene to hold out"
    return (
        f"There is no estimate before or after: {cause}. Score both models on other images with "
        "`search evaluate`."
    )
