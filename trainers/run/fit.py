"""The jobs of a fit, which fine-tune a backbone or cross-validate a head, and its final model."""

from itertools import repeat

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from spaces.jobs import CrossValidation, FinetuneJob
from trainers.data.dataset import Dataset, Images, Indices
from trainers.encoders.building import backbone_for, load_pretrained
from trainers.encoders.features import BATCH
from trainers.encoders.frozen import preprocessing_for
from trainers.encoders.views import EvaluationView
from trainers.engine.artifacts import pack, unpack
from trainers.heads.head import TrainingFeatures
from trainers.model.classifier import FeatureClassifier, as_stored
from trainers.model.file import TrainedModel
from trainers.run.joint import new_training, start_from_class_means
from trainers.run.workspace import Workspace, working_on
from trainers.runtime.results import JobContext, Result
from trainers.validation.calibration import log_loss
from trainers.validation.expectation import Expectation
from trainers.validation.folds import assign_folds, keys_of, leaving_out
from trainers.validation.metrics import UNSCORED, marks_by_class
from trainers.validation.rounds import scored_images
from trainers.validation.stand_ins import stand_in_accuracies
from trainers.validation.tuner import Correction, tune_bonus

FitWorkspace = Workspace[FinetuneJob | CrossValidation]


def finetune(work: Workspace[FinetuneJob]) -> Result:
    """Train without the job's fold, and keep the features of all images."""
    job, everything = work.job, work.dataset.train
    images = everything.take(assign_folds(_keys(work), everything.labels) != job.fold)
    model, training = new_training(work, job.recipe(), images)
    start_from_class_means(model, _pretrained_view(work, images))
    work.run.train(training)
    with torch.no_grad():
        batches = EvaluationView(everything, work.preprocessing).batches(BATCH)
        features = as_stored(torch.cat(list(map(model.eval().features, batches))))
    weights = {"backbone": model.backbone} if job.fold is None else {}
    return work.result(artifact=pack(weights, features=features))


def cross_validate(work: Workspace[CrossValidation]) -> Result:
    job, labels, keys = work.job, work.dataset.train.labels, _keys(work)
    head, by_fold = job.recipe().part("head"), leaving_out(assign_folds(keys, labels))
    rounds = list(by_fold.values())

    # Stand-ins get pretrained features: a fine-tuned backbone has seen what they lose.
    pretrained = TrainingFeatures.of(pretrained_features(work), labels)
    scores, correction = tune_bonus(head, rounds, repeat(pretrained), labels)
    stand_ins = stand_in_accuracies(head, correction.bonus, pretrained, keys)
    if not job.experiment.is_frozen:
        tuned = (TrainingFeatures.of(_tuned_features(work, fold), labels) for fold in by_fold)
        scores, correction = tune_bonus(head, rounds, tuned, labels)

    scored, _ = scored_images(rounds)
    predictions = np.full_like(labels, UNSCORED)
    predictions[scored] = scores.argmax(axis=1)
    marks = marks_by_class(predictions, labels)
    loss = log_loss(correction.calibration.scale * scores, labels[scored])
    return work.result(
        params=job.experiment.model_dump(include={"backbone", "finetune"}) | job.params,
        metrics=Expectation(marks, stand_ins).metrics() | {"log_loss": loss},
        labels=labels[scored].tolist(),
        predictions=predictions[scored].tolist(),
        marks=marks,
        stand_ins=stand_ins,
        calibration=correction.model_dump(),
    )


def fitted_model(
    job: CrossValidation, calibration: object, dataset: Dataset, device: str, context: JobContext
) -> TrainedModel:
    """Fit a trial's head on all images. `calibration` is that field of the trial's result."""
    experiment, recipe = job.experiment, job.recipe()
    correction = Correction.from_stored(calibration)
    with working_on(job, dataset, device, context) as work:
        network = FeatureClassifier(backbone_for(experiment), recipe.part("head"), work.hardware)
        load_pretrained(network.backbone, experiment, context, work.hardware)
        if experiment.is_frozen:
            features = pretrained_features(work)
        else:
            features = _tuned_features(work, None)
            unpack(work.artifact(job.finetuning(None)), "backbone", into=network.backbone)
        network.bonus.fill_(correction.bonus)
        renewed = network.learn(features, dataset.train.labels, _keys(work), experiment.is_frozen)
        return TrainedModel(work.card(recipe, 1, renewed or correction.calibration), network.eval())


def pretrained_features(work: FitWorkspace) -> Tensor:
    return as_stored(torch.cat(list(_pretrained_view(work, work.dataset.train))))


def _pretrained_view(work: FitWorkspace, images: Images) -> EvaluationView:
    """Return a view that gives the cached features of the backbone before any fine-tuning."""
    frozen = work.job.experiment.model_copy(update={"finetune": "none"})
    preprocessing = preprocessing_for(frozen, work.dataset.train, work.hardware, work.run)
    return EvaluationView(images, preprocessing)


def _tuned_features(work: Workspace[CrossValidation], fold: int | None) -> Tensor:
    """Return all images' features, from the backbone that was fine-tuned without this fold."""
    artifact = work.artifact(work.job.finetuning(fold))
    return safetensors.torch.load(artifact)["features"].to(work.hardware.device)


def _keys(work: FitWorkspace) -> Indices:
    name, memo = f"keys of {work.job.experiment.fingerprint}", work.run.context.memo
    if name not in memo:
        memo[name] = keys_of(work.dataset.train)
    keys: Indices = memo[name]
    return keys
