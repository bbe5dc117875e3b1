"""The model of a fit's chosen trial, and how it takes more images."""

from collections.abc import Sequence

import numpy as np
import torch

from spaces.jobs import CrossValidation
from spaces.method import Method
from trainers.data.dataset import Images, Indices
from trainers.data.listing import as_text
from trainers.encoders.building import backbone_for, load_pretrained
from trainers.encoders.features import BATCH
from trainers.encoders.views import EvaluationView
from trainers.engine.artifacts import require_artifact, unpack
from trainers.model.classifier import FeatureClassifier
from trainers.model.file import Card, TrainedModel
from trainers.run.fit import OneTask
from trainers.runtime.progress import announced
from trainers.validation.folds import HeldOut, Tuned, as_stored, assign_folds, keys_of


def fitted_model(job: CrossValidation, tuned: Tuned, task: OneTask) -> TrainedModel:
    """Fit the trial's head on all images, with what its cross-validation found."""
    experiment, context, images = job.experiment, task.run.context, task.dataset.train
    network = FeatureClassifier(backbone_for(experiment), job.recipe().part("head"), task.hardware)
    load_pretrained(network.backbone, experiment, context, task.hardware)
    features = task.features(job, None)
    if experiment.is_frozen:
        tuned = _tuned_in_any_order(network, features, images.labels, task.keys)
    else:
        unpack(require_artifact(context, job.finetuning(None)), "backbone", into=network.backbone)
    network.fit(features, images.labels, task.keys, tuned.bonus)
    card = Card(
        **dict(Method.of(job.recipe())),
        class_names=tuple(map(as_text, task.dataset.class_names)),
        sessions=1,
        seed=job.seed,
        experiment=experiment,
        base_images=len(images),
        stored_shape=images.shape,
        channels=task.frozen.channels,
        calibration=tuned.calibration,
    )
    return TrainedModel(card, network.eval())


@torch.no_grad()
def refitted(model: TrainedModel, more: Images, class_names: Sequence[str]) -> TrainedModel:
    """Fit the head again, on the features that it has kept and those of more images."""
    network, calibration = model.network, model.card.calibration
    assert isinstance(network, FeatureClassifier)
    batches = EvaluationView(more, model.preprocessing).batches(BATCH)
    message = "Computed features for {} of {} batches of images."
    new = [*map(network.features, announced(batches, -(-len(more) // BATCH), message))]
    features = torch.cat([network.known_features, as_stored(torch.cat(new))])
    labels = np.concatenate([network.known_labels.cpu().numpy(), more.labels])
    keys = np.concatenate([network.known_keys.cpu().numpy(), keys_of(more)])
    bonus = float(network.bonus)
    if model.card.experiment.is_frozen:  # a tuned backbone has seen the old images' labels
        tuned = _tuned_in_any_order(network, features, labels, keys)
        bonus, calibration = tuned.bonus, tuned.calibration
    network.fit(features, labels, keys, bonus)
    grown = {"class_names": tuple(class_names), "calibration": calibration}
    return TrainedModel(model.card.model_copy(update=grown), network)


def _tuned_in_any_order(
    network: FeatureClassifier, features: torch.Tensor, labels: Indices, keys: Indices
) -> Tuned:
    """Cross-validate in the order of the keys, so that learning images later equals fitting all."""
    order = np.argsort(keys, kind="stable")
    folds = np.empty_like(labels)
    folds[order] = assign_folds(keys[order], labels[order])
    return HeldOut.of(network.head.settings, lambda fold: features, labels, folds).tuned


def is_known(model: TrainedModel, images: Images) -> np.ndarray:
    """Return which of these images the model was fitted on already, under the same label."""
    network = model.network
    assert isinstance(network, FeatureClassifier)
    known = {*zip(network.known_keys.tolist(), network.known_labels.tolist(), strict=True)}
    given = zip(keys_of(images).tolist(), images.labels.tolist(), strict=True)
    return np.array([pair in known for pair in given])
