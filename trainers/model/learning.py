"""Teach a saved model more images."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from spaces.errors import InputError
from spaces.jobs import Need
from trainers.data.cache import read_images
from trainers.data.class_names import merged_by_name
from trainers.data.dataset import Images, Indices
from trainers.data.decoding import Layout
from trainers.data.files import Files
from trainers.data.findings import Findings, summarised
from trainers.data.pictures import Pictures
from trainers.encoders.features import BATCH
from trainers.encoders.views import EvaluationView
from trainers.engine.checkpoints import CheckpointedRun
from trainers.fscil.method import FscilMethod
from trainers.fscil.session import SessionContext
from trainers.model.classifier import FeatureClassifier, as_stored
from trainers.model.file import TrainedModel
from trainers.model.incremental import learn_session
from trainers.model.inference import cannot_read, read_in_batches
from trainers.model.known import NO_LABEL, KnownImages
from trainers.model.renewed_rule import with_renewed_rule
from trainers.runtime.progress import log
from trainers.runtime.results import Progress
from trainers.validation.folds import keys_of
from trainers.validation.offset import unshifted


@dataclass(frozen=True)
class Lesson:
    model: TrainedModel
    added: Counter[str]  # images that it did not know, by class
    relabelled: Counter[tuple[str, str]] = field(default_factory=Counter)  # by old and new class


@dataclass(frozen=True)
class _Given:
    """The files to learn."""

    class_names: tuple[str, ...]  # the model's, and then the new ones
    files: Sequence[str]
    labels: Indices
    labels_by_key: dict[int, dict[int, str]] = field(default_factory=dict)  # each with a file

    def note(self, images: Images) -> Indices:
        """Remember these images' labels, and return their keys. They come labelled by place."""
        keys = keys_of(images)
        for key, place in zip(keys.tolist(), images.labels.tolist(), strict=True):
            labels = self.labels_by_key.setdefault(key, {})
            labels.setdefault(int(self.labels[place]), self.files[place])
        return keys

    def counts(self, labels: Iterable[int]) -> Counter[str]:
        return Counter(self.class_names[label] for label in labels)


def learn_classes(
    model: TrainedModel, files: Files, findings: Findings | None = None, is_changed: bool = False
) -> Lesson:
    """Change the network in place. A fit's model must come with the images that it knows.

    With `is_changed`, classes have been merged or forgotten, so it needs no new image.
    """
    card, network = model.card, unshifted(model.network)
    if not isinstance(network, FeatureClassifier | FscilMethod):
        raise InputError(
            f"This model was trained jointly ({card.method}), so new classes need retraining with "
            "the old images: add their folders to the dataset and run `search run --save` again. "
            "A model of `search fit`, or of an FSCIL method such as teen, learns without them."
        )
    files = merged_by_name(files, card.class_names)
    names = tuple(dict.fromkeys([*card.class_names, *sorted(files)]))
    given = _Given(
        names,
        [file for name in names for file in files.get(name, ())],
        np.repeat(np.arange(len(names)), [len(files.get(name, ())) for name in names]),
    )
    if isinstance(network, FeatureClassifier):
        return _refit(model, network, given, findings or Findings(), is_changed)
    if known := [name for name in files if name in card.class_names]:
        raise InputError(f"The model already knows: {', '.join(known)}. Give only new classes.")
    return _run_session(model, network, given)


def _run_session(model: TrainedModel, method: FscilMethod, given: _Given) -> Lesson:
    """A method may go over its images many times, so they are read through the cache."""
    card = model.card
    decoded = read_images(given.files, Layout(card.stored_shape), card.experiment.loader)
    _refuse([cannot_read(given.files[row], cause) for row, cause in decoded.unreadable.items()])
    places = np.arange(len(given.files))
    shots = Images(decoded.store, places, places)
    given.note(shots)
    _refuse(list(_contradictions(given, {})))
    shared, run = card.recipe().shared.as_in_the_paper(), CheckpointedRun(_Unwatched())
    context = SessionContext(model.preprocessing, shared, card.seed, run)
    learn_session(method, shots.labelled(given.labels), card.sessions, context)
    card = card.model_copy(update={"class_names": given.class_names, "sessions": card.sessions + 1})
    return Lesson(replace(model, card=card), given.counts(given.labels))


def _refit(
    model: TrainedModel,
    network: FeatureClassifier,
    given: _Given,
    findings: Findings,
    is_changed: bool,
) -> Lesson:
    assert model.known is not None
    old, names = model.known, given.class_names
    old_pairs = list(zip(old.keys.tolist(), old.labels.tolist(), strict=True))
    old_labels: dict[int, set[int]] = {}
    for key, label in old_pairs:
        old_labels.setdefault(key, set()).add(label)
    parts, files = _read_unknown(model, network, given, old_labels)
    old = old.refiled({key: min(named.values()) for key, named in given.labels_by_key.items()})

    new = KnownImages.joined(*parts) if parts else old.take(np.zeros(len(old), bool))
    rule = model.card.experiment.groups
    if files and old.looks.size:
        old, new = _grouped(old, new, files, names, rule, findings)

    relabelled: Counter[tuple[str, str]] = Counter()
    is_kept, stated = np.ones(len(old), bool), new.stated.copy()
    for row, (key, label) in enumerate(old_pairs):
        labels = set(given.labels_by_key.get(key, ()))
        if labels and label not in labels:
            is_kept[row] = False
            relabelled[names[label], names[min(labels)]] += 1
            # A table of fixes does not repeat the names of groups.
            for place in np.flatnonzero(new.keys == key):
                stated[place] = stated[place] or old.stated[row]
    if not (files or relabelled or is_changed):
        raise InputError("The model has learned all of these images already.")
    if skipped := len(given.files) - len(files):
        log.info("The model has learned %d of these images already.", skipped)

    is_added = ~np.isin(new.keys, old.keys)
    new = new.with_relabelled(_former_labels(old, new, files, findings, model.card.class_names))
    is_listed = np.array([findings.corrected.get(file, "") is None for file in files], bool)
    was_listed = np.isin(new.keys, old.keys[old.is_from_a_report])
    new = replace(new, is_from_a_report=(is_added & is_listed) | was_listed)
    known = KnownImages.joined(old.take(is_kept), replace(new, stated=stated))
    if (relabelled or is_changed) and known.looks.size:
        known = replace(known, groups=known.pictures(names, rule).regrouped(known.groups))
    left = np.unique(known.labels)
    if len(left) < 2:
        raise InputError(f"These labels would leave the model only the class {names[left[0]]}.")
    numbers = np.full(len(names), NO_LABEL)
    numbers[left] = range(len(left))
    known = known.renumbered(numbers).in_file_order()
    calibration = network.fit(known, model.card.experiment.is_frozen) or model.card.calibration
    grown = {"class_names": tuple(names[label] for label in left), "calibration": calibration}
    added = given.counts(new.labels[is_added])
    refitted = TrainedModel(model.card.model_copy(update=grown), model.network, known)
    return Lesson(with_renewed_rule(refitted), added, relabelled)


def _former_labels(
    old: KnownImages,
    new: KnownImages,
    files: Sequence[str],
    findings: Findings,
    class_names: Sequence[str],
) -> dict[int, int]:
    """Return the first label of each new row that a model of these classes may have labelled."""
    old_rows = {key: row for row, key in enumerate(old.keys.tolist())}
    former = {}
    for row, (file, key, label) in enumerate(zip(files, new.keys, new.labels, strict=True)):
        if label >= len(class_names):
            continue
        if (before := old_rows.get(key)) is None:
            if file in findings.corrected:
                was = findings.corrected[file]
                former[row] = class_names.index(was) if was in class_names else label
        elif old.former_labels[before] == old.labels[before]:  # it stays unknown
            former[row] = label
        elif old.former_labels[before] == NO_LABEL:
            former[row] = old.labels[before]
        elif old.former_labels[before] != label:  # or else the correction is undone
            former[row] = old.former_labels[before]
    return former


def _grouped(
    old: KnownImages,
    new: KnownImages,
    files: Sequence[str],
    names: Sequence[str],
    rule: str,
    findings: Findings,
) -> tuple[KnownImages, KnownImages]:
    labelled = [(file, names[label]) for file, label in zip(files, new.labels, strict=True)]
    pictures, conflicts = Pictures.of(labelled, rule, findings), Findings()
    _refuse([f"{doubt}." for doubt in pictures.unclear_groups(findings)])
    ours, theirs = old.pictures(names, rule).with_later(old.groups, pictures, conflicts)
    for line in summarised(conflicts.problems):
        log.warning("Warning: %s", line)
    return replace(old, groups=ours), new.pictured(pictures, theirs)


@torch.no_grad()
def _read_unknown(
    model: TrainedModel, network: FeatureClassifier, given: _Given, old_labels: dict[int, set[int]]
) -> tuple[list[KnownImages], list[str]]:
    """Read the files that the model does not know under their label, in batches, and list them."""
    parts, files, problems = [], list[str](), list[str]()
    for images, unreadable in read_in_batches(model.card, [(f, f) for f in given.files]):
        problems += unreadable.values()
        keys, labels = given.note(images), given.labels[images.labels]
        pairs = zip(keys.tolist(), labels.tolist(), strict=True)
        is_new = np.array([label not in old_labels.get(key, ()) for key, label in pairs])
        if is_new.any() and not problems:  # after one, it only looks for the others
            batches = EvaluationView(images.take(is_new), model.preprocessing).batches(BATCH)
            features = as_stored(torch.cat(list(map(network.read, batches))))
            read = [given.files[place] for place in images.labels[is_new]]
            parts.append(KnownImages.of(features, labels[is_new], keys[is_new], read))
            files += read
    _refuse([*problems, *_contradictions(given, old_labels)])
    return parts, files


def _contradictions(given: _Given, old_labels: dict[int, set[int]]) -> Iterable[str]:
    """Name each image with several labels, unless the model was fitted on it with just those."""
    for key, labels in given.labels_by_key.items():
        if len(labels) > 1 and labels.keys() != old_labels.get(key):
            copies = (f"{file} ({given.class_names[label]})" for label, file in labels.items())
            yield f"One image has several labels: {' and '.join(copies)}. Keep one of them."


def _refuse(problems: Sequence[str]) -> None:
    if problems:
        raise InputError(*problems)


@dataclass
class _Unwatched:
    """The context of a training that is no job: it keeps no checkpoint, and needs nothing."""

    memo: dict[str, Any] = field(default_factory=dict)
    checkpoint: bytes | None = None

    def epoch_done(self, progress: Progress, checkpoint: Callable[[], bytes]) -> None:
        pass

    def artifact(self, need: Need) -> bytes | None:
        return None
