"""Read images for a saved model, and teach it more of them."""

import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from spaces.errors import InputError
from spaces.jobs import Need
from trainers.data.dataset import Images, Store
from trainers.data.decoding import Source, Unreadable, decode
from trainers.data.files import Files
from trainers.encoders.features import BATCH
from trainers.encoders.views import EvaluationView
from trainers.engine.checkpoints import CheckpointedRun
from trainers.fscil.method import FscilMethod
from trainers.fscil.session import SessionContext
from trainers.model.classifier import FeatureClassifier, as_stored
from trainers.model.file import TrainedModel
from trainers.model.incremental import learn_session
from trainers.runtime.progress import announced, log
from trainers.runtime.results import Progress
from trainers.validation.folds import keys_of
from trainers.validation.offset import unshifted


def read_for(model: TrainedModel, named: Sequence[tuple[str, Source]]) -> tuple[Images, list[str]]:
    """Decode images as training did. Return the readable ones, and what ails the others."""
    names, decoded, problems = [], [], []
    for name, source in named:
        try:
            decoded.append(
                decode(source, model.card.stored_shape, model.card.experiment.draft_jpegs)
            )
            names.append(name)
        except Unreadable as cause:
            problems.append(f"Cannot read the image {name}: {cause}.")
    shape = (-1, *model.card.stored_shape, 3)
    pixels = np.array([image.pixels for image in decoded], np.uint8).reshape(shape)
    aspects = np.array([image.shape[1] / image.shape[0] for image in decoded])
    rows = np.arange(len(decoded))
    return Images(Store(pixels, aspects, names), rows, np.zeros_like(rows)), problems


def by_known_name(model: TrainedModel, files: Files) -> dict[str, list[str]]:
    """Spell classes as the model does, since macOS and Linux store an accent differently."""
    known = {unicodedata.normalize("NFC", name): name for name in model.card.class_names}
    merged: dict[str, list[str]] = {}
    for name, paths in files.items():
        merged.setdefault(known.get(unicodedata.normalize("NFC", name), name), []).extend(paths)
    return merged


def learn_classes(
    model: TrainedModel, files: Mapping[str, Sequence[str]]
) -> tuple[TrainedModel, Images]:
    """Return the grown model and the images that it learned. The network is changed in place."""
    card, files = model.card, by_known_name(model, files)
    network = unshifted(model.network)
    if not isinstance(network, FeatureClassifier | FscilMethod):
        raise InputError(
            f"This model was trained jointly ({card.method}), so new classes need retraining with "
            "the old images: add their folders to the dataset and run `search run --save` again. "
            "A model of `search fit`, or of an FSCIL method such as teen, learns without them."
        )
    known = [name for name in files if name in card.class_names]
    if known and isinstance(network, FscilMethod):
        raise InputError(f"The model already knows: {', '.join(known)}. Give only new classes.")
    names = tuple(dict.fromkeys([*card.class_names, *sorted(files)]))
    images, problems = read_for(model, [(file, file) for n in names for file in files.get(n, ())])
    if problems:
        raise InputError("\n".join(problems))
    images = images.labelled(
        np.repeat(np.arange(len(names)), [len(files.get(n, ())) for n in names])
    )
    grown: dict[str, object] = {"class_names": names}
    if isinstance(network, FscilMethod):
        shared, run = card.recipe().shared.as_in_the_paper(), CheckpointedRun(_Unwatched())
        context = SessionContext(model.preprocessing, shared, card.seed, run)
        learn_session(network, images, card.sessions, context)
        grown["sessions"] = card.sessions + 1
    else:
        images = _unseen(network, images)
        features = _features(network, EvaluationView(images, model.preprocessing))
        renewed = network.learn(features, images.labels, keys_of(images), card.experiment.is_frozen)
        grown["calibration"] = renewed or card.calibration
    return TrainedModel(card.model_copy(update=grown), model.network), images


@torch.no_grad()
def _features(network: FeatureClassifier, view: EvaluationView) -> torch.Tensor:
    message = "Computed features for {} of {} batches of images."
    batches = announced(view.batches(BATCH), -(-len(view.images) // BATCH), message)
    return as_stored(torch.cat(list(map(network.features, batches))))


def _unseen(network: FeatureClassifier, images: Images) -> Images:
    """Leave out what the model was fitted on, so that a grown folder can be given whole."""
    is_old = network.knows(images)
    if is_old.all():
        raise InputError("The model has learned all of these images already.")
    if is_old.any():
        log.info("The model has learned %d of these images already.", is_old.sum())
    return images.take(~is_old)


@dataclass
class _Unwatched:
    """The context of a training that is no job: it keeps no checkpoint, and needs nothing."""

    memo: dict[str, Any] = field(default_factory=dict)
    checkpoint: bytes | None = None

    def epoch_done(self, progress: Progress, checkpoint: Callable[[], bytes]) -> None:
        pass

    def artifact(self, need: Need) -> bytes | None:
        return None
