"""Score a saved model on labelled images."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from search.api.labelled import read_labelled
from search.api.model import Model
from search.api.reporting import require_report_folder, write_report
from search.api.scenes import Scenes, Truth, scenes_of
from search.api.use_case import use_case
from search.errors import UnreadableImages
from search.execution.devices import find_devices
from search.records import Confusion, Evaluation
from search.render.answer import Answer
from search.render.evaluation_answer import Evaluated, evaluation_answer
from search.render.progress import ProgressDisplay
from search.render.terminal import say
from search.requests.models import EvaluateRequest
from search.results.pairing import Paired, paired
from search.results.review import Review, as_accuracy
from search.results.rule import rule_scores
from spaces.errors import InputError, guess
from trainers.data.findings import Findings
from trainers.data.listing import as_text
from trainers.model.class_edits import present_name
from trainers.model.file import Card, TrainedModel
from trainers.runtime.progress import log
from trainers.validation.expectation import balanced
from trainers.validation.marks import Marks


@use_case(EvaluateRequest)
def evaluate(
    request: EvaluateRequest, deliver: Callable[[Answer[Evaluated]], object] | None = None
) -> Evaluation:
    """Score a saved model on labelled images.

    A fit's model leaves out those that show a scene that it was fitted on, unless all do. Those
    that it has learned from a list of mistakes still count.

    Example:
        print(search.evaluate("teen.safetensors", "images/test").accuracy)
    """
    if request.out is not None:
        require_report_folder(Path(request.out))
    device, findings = find_devices(request.device)[0], Findings()
    model = TrainedModel.load(Path(request.model), device)
    rival = None if request.against is None else TrainedModel.load(Path(request.against), device)
    truth, former, left_out = _labelled(request, model.card, findings)
    with ProgressDisplay():
        scenes = scenes_of(Path(request.model), model.card, truth, request.groups, findings)
        unseen = {file: name for file, name in truth.items() if file not in (scenes.seen or ())}
        review, unreadable = _scored(model, unseen or truth, scenes, request.skip_bad)
        if not review:
            raise unreadable or InputError(f"No image in {request.path} can be read.")
        review = _with_doubts(review, scenes, former)
        # The rival keeps the former labels, so that the pairing leaves the corrected images out.
        as_filed = {**truth, **former}
        pairing = None
        if rival:
            pairing = _against(request, model.card, rival, review, as_filed, scenes, findings)
    scores = _evaluation(review, truth, left_out, scenes.seen, is_on_seen=not unseen)
    if rule := model.card.rule:
        names, pairs = review.class_names, zip(review.marks.labels, review.predicted, strict=True)
        named = [(names[label], names[predicted]) for label, predicted in pairs]
        scores = replace(scores, rule_scores=rule_scores(rule, named))
    takes_fixes, learned = model.card.experiment.one_task, len(scenes.learned_mistakes)
    answer = evaluation_answer(Evaluated(request, review, scores, pairing, takes_fixes, learned))
    gain = pairing.gain if pairing else None
    scores = replace(scores, gain=gain, answer=tuple(answer.findings), advice=tuple(answer.advice))
    if deliver:
        deliver(answer)
    if request.out is not None:
        say(f"Wrote {write_report(answer, Path(request.out)).page}.")
    elif review.confusions:
        say("To see the mistakes, add --out DIR for a report.")
    if unreadable:
        unreadable.result = scores
        raise unreadable
    return scores


def _labelled(
    request: EvaluateRequest, card: Card, findings: Findings
) -> tuple[Truth, Truth, tuple[str, ...]]:
    """Return the images of the model's classes, the labels before fixes, and the other classes."""
    known, depth = card.class_names, request.class_depth
    files, former = read_labelled(request.path, "test", card, findings, depth, request.fixes)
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
    truth = {path: name for name in known for path in files.get(name, ())}
    listed = {file: truth[file] for file in findings.corrected if file in truth}  # by a report
    return truth, listed | {file: name for file, name in former.items() if name in known}, left_out


def _with_doubts(review: Review, scenes: Scenes, former: Truth) -> Review:
    """Mark the images on which a hit proves nothing: a model has labelled or learned them."""
    rows = {file: row for row, file in enumerate(review.files)}
    learned = (rows.get(os.path.abspath(file)) for file in scenes.learned_mistakes)  # noqa: PTH100
    doubted = {row: int(review.marks.labels[row]) for row in learned if row is not None}
    for file, name in former.items():
        if (row := rows.get(os.path.abspath(file))) is not None:  # noqa: PTH100
            doubted[row] = review.class_names.index(name)
    return replace(review, marks=replace(review.marks, relabelled=doubted))


def _scored(
    model: TrainedModel, truth: Truth, scenes: Scenes, skip_bad: bool
) -> tuple[Review | None, UnreadableImages | None]:
    """Review the readable images, if there are any. Return the error about the others too."""
    names, files, answers, confidences, unreadable = model.card.class_names, [], [], [], None
    number_of = {name: label for label, name in enumerate(names)}
    try:
        for batch in Model(model).predict_batches(list(truth), top=len(names), skip_bad=skip_bad):
            for found in batch:
                label, shares = truth[found.path], dict(found.top)
                likeliest = max(shares, key=shares.__getitem__)
                files.append(found.path)
                answers.append([number_of[label], number_of[found.label], number_of[likeliest]])
                confidences.append([shares[label], shares[likeliest]])
    except UnreadableImages as error:
        unreadable = error
        error.result = None
    if not files:
        return None, unreadable
    labels, given, believed = np.array(answers).T
    groups = np.array([scenes.groups.get(file, -1 - row) for row, file in enumerate(files)])
    review = Review(
        class_names=names,
        marks=Marks(labels, groups, np.zeros_like(labels), labels == believed),
        predicted=believed,
        confidences=np.array(confidences),
        files=list(map(os.path.abspath, files)),
    )
    if model.card.rule:
        marks = replace(review.marks, right=labels == given)
        review = replace(
            review, marks=marks, predicted=given, confidences=None, without_rule=review
        )
    return review, unreadable


def _against(
    request: EvaluateRequest,
    card: Card,
    rival: TrainedModel,
    review: Review,
    truth: Truth,
    scenes: Scenes,
    findings: Findings,
) -> Paired:
    """Score another model on those of the review's images whose classes it has too."""
    name, reviewed = as_text(str(request.against)), set(review.files)

    def common(label: str) -> str:  # one model may have renamed or merged the other's classes
        return present_name(rival.card, present_name(card, label))

    its_class = {common(label): label for label in rival.card.class_names}
    shared = {
        file: its_class[common(label)]
        for file, label in truth.items()
        if common(label) in its_class and os.path.abspath(file) in reviewed  # noqa: PTH100
    }
    if not shared:
        raise InputError(f"{name} has none of the classes that are scored in {request.path}.")
    its_scenes = scenes_of(
        Path(request.against or ""), rival.card, shared, request.groups, findings
    )
    theirs = _scored(rival, shared, its_scenes, skip_bad=True)[0]
    assert theirs
    theirs = _with_doubts(theirs, its_scenes, {})
    ours = _renamed(_without_seen(review, scenes), common)
    return paired(ours, _renamed(_without_seen(theirs, its_scenes), common), name, is_test_set=True)


def _renamed(review: Review, new_name: Callable[[str], str]) -> Review:
    """Return as much of it as pairing needs. Classes that get one name are merged."""
    names, numbers = np.unique(list(map(new_name, review.class_names)), return_inverse=True)
    labels, predicted = numbers[review.marks.labels], numbers[review.predicted]
    former = {row: int(numbers[label]) for row, label in review.marks.relabelled.items()}
    marks = replace(review.marks, labels=labels, right=labels == predicted, relabelled=former)
    return replace(review, class_names=names.tolist(), marks=marks, predicted=predicted)


def _without_seen(review: Review, scenes: Scenes) -> Review:
    seen = set(map(os.path.abspath, scenes.seen or ()))
    is_new = np.array([file not in seen for file in review.files])
    return replace(review, marks=review.marks.only(is_new))


def _evaluation(
    review: Review, truth: Truth, left_out: Sequence[str], seen: set[str] | None, is_on_seen: bool
) -> Evaluation:
    names, overall = review.class_names, as_accuracy(balanced(review.marks))
    assert overall
    scored = {row.name for row in review.classes}
    suspects = map(review.believed.mistake, review.believed.suspects)
    return Evaluation(
        images=len(review.files),
        accuracy=100 * int(review.marks.hits.sum()) / len(review.files),
        balanced_accuracy=overall.value,
        balanced_interval=(overall.low, overall.high),
        classes=tuple(review.classes),
        confusions=tuple(
            Confusion(name=names[k.label], taken_for=names[k.taken_for], images=len(k.rows))
            for k in sorted(review.confusions, key=lambda kind: -len(kind.rows))
        ),
        suspects=tuple(replace(each, path=as_text(each.path)) for each in suspects),
        left_out=tuple(left_out),
        seen_in_training=None if seen is None else len(seen),
        unscored=tuple(name for name in dict.fromkeys(truth.values()) if name not in scored),
        is_on_seen=is_on_seen,
    )
