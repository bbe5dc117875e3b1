"""The jobs of a fit: fine-tune a backbone without one fold, and cross-validate a head."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from spaces.experiment import Experiment
from spaces.jobs import CrossValidation, FinetuneJob
from trainers.data.dataset import Dataset, Indices
from trainers.encoders.building import backbone_for, load_pretrained
from trainers.encoders.classifier import Classifier
from trainers.encoders.features import BATCH
from trainers.encoders.frozen import preprocessing_for
from trainers.encoders.views import EvaluationView, Preprocessing, TrainingView
from trainers.engine.artifacts import pack, require_artifact
from trainers.engine.checkpoints import CheckpointedRun
from trainers.engine.hardware import Hardware
from trainers.run.joint import start_from_class_means
from trainers.runtime.results import RIGHT, UNMEASURED, WRONG
from trainers.samplers.resampler import TrainingSet
from trainers.steps.training import Training, build_parts
from trainers.validation.calibration import log_loss
from trainers.validation.expectation import Expectation
from trainers.validation.folds import HeldOut, as_stored, assign_folds, keys_of
from trainers.validation.stand_ins import stand_in_accuracies


@dataclass(frozen=True)
class OneTask:
    """A one-task dataset, as a job sees it."""

    experiment: Experiment
    dataset: Dataset
    hardware: Hardware
    run: CheckpointedRun

    @property
    def keys(self) -> Indices:
        if (name := f"keys of {self.experiment.fingerprint}") not in self.run.context.memo:
            self.run.context.memo[name] = keys_of(self.dataset.train)
        keys: Indices = self.run.context.memo[name]
        return keys

    @property
    def folds(self) -> Indices:
        return assign_folds(self.keys, self.dataset.train.labels)

    @property
    def frozen(self) -> Preprocessing:
        """The view that gives the pretrained backbone's cached features."""
        untuned = self.experiment.model_copy(update={"finetune": "none"})
        return preprocessing_for(untuned, self.dataset.train, self.hardware, self.run)

    def pretrained_features(self) -> Tensor:
        return as_stored(torch.cat([*EvaluationView(self.dataset.train, self.frozen)]))

    def features(self, job: CrossValidation, fold: int | None) -> Tensor:
        """Return all images' features, from a backbone that did not train on this fold."""
        if self.experiment.is_frozen:
            return self.pretrained_features()
        artifact = require_artifact(self.run.context, job.finetuning(fold))
        return safetensors.torch.load(artifact)["features"].to(self.hardware.device)


def finetune(job: FinetuneJob, task: OneTask) -> dict[str, Any]:
    """Return the fields of the job's Result."""
    experiment, recipe, everything = job.experiment, job.recipe(), task.dataset.train
    images = everything if job.fold is None else everything.take(task.folds != job.fold)
    preprocessing = preprocessing_for(experiment, everything, task.hardware, task.run)
    (classes,) = experiment.task_sizes
    view = TrainingView(images, preprocessing)
    parts = build_parts(
        recipe, TrainingSet(view, classes, recipe.shared.batch_size, experiment, job.seed), classes
    )
    backbone = partial(backbone_for, experiment)
    model = Classifier(backbone, parts.objective.make_head, classes, job.seed, task.hardware)
    load_pretrained(model.backbone, experiment, task.run.context, task.hardware)
    start_from_class_means(model, EvaluationView(images, task.frozen))
    epochs, scales_loss = experiment.epochs, task.hardware.scales_loss
    task.run.train(Training(model, parts, recipe.shared, epochs, job.seed, scales_loss))
    with torch.no_grad():
        batches = EvaluationView(everything, preprocessing).batches(BATCH)
        features = as_stored(torch.cat([*map(model.eval().features, batches)]))
    weights = {"backbone": model.backbone} if job.fold is None else {}
    return {"artifact": pack(weights, features=features)}


def cross_validate(job: CrossValidation, task: OneTask) -> dict[str, Any]:
    """Return the fields of the job's Result."""
    labels, head = task.dataset.train.labels, job.recipe().part("head")
    held_out = HeldOut.of(head, partial(task.features, job), labels, task.folds)
    measured, predictions = labels[held_out.is_measured], held_out.scores.argmax(axis=1)
    by_image = np.full(len(labels), UNMEASURED)
    by_image[held_out.is_measured] = np.where(predictions == measured, RIGHT, WRONG)
    marks = ["".join(by_image[labels == label]) for label in np.unique(labels)]

    # Always on pretrained features: a fine-tuned backbone has seen what the stand-ins lose.
    pretrained = task.pretrained_features()
    bonus = held_out.tuned.bonus
    if not job.experiment.is_frozen:
        bonus = HeldOut.of(head, lambda fold: pretrained, labels, task.folds).tuned.bonus
    stand_ins = stand_in_accuracies(head, bonus, pretrained, labels, task.keys)
    expected = Expectation(marks, stand_ins)
    shares = {
        "balanced_acc": expected.overall,
        "large_acc": expected.large,
        "small_acc": expected.small,
    }
    loss = log_loss(held_out.tuned.calibration.scale * held_out.scores, measured)
    return {
        "params": job.experiment.model_dump(include={"backbone", "finetune"}) | job.params,
        "metrics": {name: 100 * own.mean if own else None for name, own in shares.items()}
        | {"log_loss": loss},
        "labels": measured.tolist(),
        "predictions": predictions.tolist(),
        "marks": marks,
        "stand_ins": stand_ins,
        "calibration": held_out.tuned.model_dump(),
    }
