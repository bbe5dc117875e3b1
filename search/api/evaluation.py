"""Score a saved model on labelled images."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from statistics import fmean

import numpy as np

from search.api.model import Model, collected
from search.api.use_case import use_case
from search.errors import UnreadableImages
from search.execution.devices import find_devices
from search.records import ClassAccuracy, Confusion, Evaluation, Prediction
from search.render.progress import ProgressDisplay
from search.requests.models import EvaluateRequest
from search.results.rule import rule_scores
from spaces.errors import InputError, guess
from spaces.experiment import NO_GROUPS
from trainers.data.class_names import merged_by_name
from trainers.data.findings import Findings
from trainers.data.folder import classes_in
from trainers.data.pictures import Pictures
from trainers.model.file import Card, TrainedModel
from trainers.model.private_file import read_private
from trainers.runtime.progress import log


@use_case(EvaluateRequest)
def evaluate(request: EvaluateRequest) -> Evaluation:
    """Score a saved model on labelled images.

    A fit's model leaves out those that show a scene that it was fitted on, unless all do.

    Example:
        print(search.evaluate("teen.safetensors", "images/test").accuracy)
    """
    file, findings = Path(request.model), Findings()
    model = TrainedModel.load(file, find_devices(request.device)[0])
    experiment = model.card.experiment
    depth = request.class_depth or experiment.settled_depth
    known = model.card.class_names
    found = classes_in(Path(request.path), "test", depth, findings, known)
    files = merged_by_name(found, known)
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
    with ProgressDisplay():
        rule = request.groups or experiment.groups
        seen = _seen_in_training(file, model.card, truth, rule, findings)
        scored = [path for path in truth if path not in (seen or ())] or list(truth)
        evaluation = partial(
            _evaluation, truth=truth, left_out=left_out, seen=seen, card=model.card
        )
        try:
            predictions = collected(Model(model).predict_batches(scored, skip_bad=request.skip_bad))
        except UnreadableImages as error:
            error.result = evaluation(error.result) if error.result else None
            raise
    if not predictions:
        raise InputError(f"No image in {request.path} can be read.")
    return evaluation(predictions)


def _evaluation(
    predictions: Sequence[Prediction],
    truth: Mapping[str, str],
    left_out: tuple[str, ...],
    seen: set[str] | None,
    card: Card,
) -> Evaluation:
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
        seen_in_training=None if seen is None else len(seen),
        unscored=tuple(name for name in dict.fromkeys(truth.values()) if name not in totals),
        is_on_seen=predictions[0].path in (seen or ()),
        rule_scores=rule_scores(card.rule, list(pairs.elements())) if card.rule else None,
    )


def _seen_in_training(
    file: Path, card: Card, truth: Mapping[str, str], rule: str, findings: Findings
) -> set[str] | None:
    """Return the images that show a scene that the model knows, or None if that cannot be told."""
    if not card.experiment.one_task or NO_GROUPS in (rule, card.experiment.groups):
        return None
    try:
        known = read_private(file)
    except InputError:
        log.info("Without its private file, scenes that the model knows cannot be left out.")
        return None
    scored = Pictures.of(list(truth.items()), rule, findings)
    if rule != card.experiment.groups:
        scored.require_stated()
    ours, theirs = known.pictures(card.class_names, rule).with_later(
        known.groups, scored, Findings()
    )
    return {scored.files[row] for row in np.flatnonzero(np.isin(theirs, ours))}
