"""The jobs of a fit, which fine-tune a backbone or cross-validate a head, and its final model."""

from dataclasses import replace

import safetensors.torch
import torch
from torch import Tensor

from spaces.jobs import CrossValidation, FinetuneJob
from trainers.data.dataset import Dataset, Images
from trainers.data.pictures import Pictures
from trainers.encoders.building import backbone_for, load_pretrained
from trainers.encoders.features import BATCH
from trainers.encoders.frozen import preprocessing_for
from trainers.encoders.views import EvaluationView
from trainers.engine.artifacts import pack, unpack
from trainers.heads.head import TrainingFeatures
from trainers.model.classifier import FeatureClassifier, as_stored
from trainers.model.file import TrainedModel
from trainers.model.known import KnownImages
from trainers.run.joint import new_training, start_from_class_means
from trainers.run.workspace import Workspace, working_on
from trainers.runtime.results import JobContext, Result
from trainers.validation.calibration import confidences
from trainers.validation.cross_validation import cross_validated
from trainers.validation.folds import assign_folds, groups_of, keys_of
from trainers.validation.tuner import Correction

FitWorkspace = Workspace[FinetuneJob | CrossValidation]


def finetune(work: Workspace[FinetuneJob]) -> Result:
    """Train without the job's fold, and keep the features of all images."""
    job, everything = work.job, work.dataset.train
    images = everything.take(assign_folds(groups_of(everything), everything.labels) != job.fold)
    model, training = new_training(work, job.recipe(), images)
    start_from_class_means(model, _pretrained_view(work, images))
    work.run.train(training)
    with torch.no_grad():
        batches = EvaluationView(everything, work.preprocessing).batches(BATCH)
        features = as_stored(torch.cat(list(map(model.eval().features, batches))))
    weights = {"backbone": model.backbone} if job.fold is None else {}
    return work.result(artifact=pack(weights, features=features))


def cross_validate(work: Workspace[CrossValidation]) -> Result:
    job, images = work.job, work.dataset.train

    def tuned_without(fold: int) -> TrainingFeatures:
        return TrainingFeatures.of(_tuned_features(work, fold), images.labels)

    found = cross_validated(
        job.recipe().part("head"),
        TrainingFeatures.of(pretrained_features(work), images.labels),
        groups_of(images),
        None if job.experiment.is_frozen else tuned_without,
    )
    marks, logits = found.expectation.marks, found.logits
    labels = images.labels[marks.is_scored]
    return work.result(
        params=job.experiment.model_dump(include={"backbone", "finetune"}) | job.params,
        metrics=found.expectation.metrics() | {"log_loss": found.log_loss},
        labels=labels.tolist(),
        predictions=found.predictions.tolist(),
        confidences=None if logits is None else confidences(logits, labels).round(5).tolist(),
        **marks.to_stored(),
        mark_odds=found.odds_by_class(job.positive) if job.positive else None,
        losses_without=list(found.losses_without),
        stand_ins=found.expectation.stand_ins,
        calibration=found.correction and found.correction.model_dump(),
    )


def fitted_model(
    job: CrossValidation, calibration: object, dataset: Dataset, device: str, context: JobContext
) -> TrainedModel:
    """Fit a trial's head on all images. `calibration` is that field of the trial's result."""
    experiment, recipe = job.experiment, job.recipe()
    correction = Correction.from_stored(calibration) if calibration else None
    with working_on(job, dataset, device, context) as work:
        network = FeatureClassifier(backbone_for(experiment), recipe.part("head"), work.hardware)
        load_pretrained(network.backbone, experiment, context, work.hardware)
        if experiment.is_frozen:
            features = pretrained_features(work)
        else:
            features = _tuned_features(work, None)
            unpack(work.artifact(job.finetuning(None)), "backbone", into=network.backbone)
        network.bonus.fill_(correction.bonus if correction else 0)
        known = _known_images(features, dataset, experiment.groups)
        # A rule's threshold holds for the trial's own calibration.
        renewed = network.fit(known, experiment.is_frozen and not job.positive)
        card = work.card(recipe, 1, renewed or (correction.calibration if correction else None))
        return TrainedModel(card, network.eval(), known)


def _known_images(features: Tensor, dataset: Dataset, rule: str) -> KnownImages:
    images, names = dataset.train, dataset.class_names
    paths = list(map(images.name, range(len(images))))
    known = KnownImages.of(features, images.labels, keys_of(images), paths)
    if images.store.groups is None:
        return known
    files = [(path, names[label]) for path, label in zip(paths, images.labels, strict=True)]
    return known.pictured(Pictures.of(files, rule, dataset.findings), images.groups)


def pretrained_features(work: FitWorkspace) -> Tensor:
    return as_stored(torch.cat(list(_pretrained_view(work, work.dataset.train))))


def _pretrained_view(work: FitWorkspace, images: Images) -> EvaluationView:
    """Return a view that gives the cached features of the backbone before any fine-tuning."""
    frozen = work.job.experiment.model_copy(update={"finetune": "none"})
    preprocessing = preprocessing_for(frozen, work.dataset.train, work.hardware, work.run)
    return EvaluationView(images, replace(preprocessing, patches=work.job.reads_patches))


def _tuned_features(work: Workspace[CrossValidation], fold: int | None) -> Tensor:
    """Return all images' features, from the backbone that was fine-tuned without this fold."""
    artifact = work.artifact(work.job.finetuning(fold))
    return safetensors.torch.load(artifact)["features"].to(work.hardware.device)
