"""Joint training: each session trains from scratch on all the classes seen so far."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

from spaces.jobs import FinetuneJob, Job
from spaces.recipe import Recipe
from trainers.data.dataset import Images
from trainers.encoders.building import backbone_for, load_pretrained
from trainers.encoders.classifier import Classifier
from trainers.encoders.finetuning import at_length
from trainers.encoders.views import EvaluationView, TrainingView
from trainers.engine.artifacts import stored_seconds, unpack
from trainers.engine.loop import predict
from trainers.losses.cross_entropy import CrossEntropy, LossContext
from trainers.run.workspace import Workspace
from trainers.runtime.results import SessionScores
from trainers.samplers.resampler import TrainingSet
from trainers.steps.training import Training, build_objective, build_parts

CURVE_POINTS = 20


class JointTraining:
    def __init__(self, work: Workspace[Job]) -> None:
        self.work, self.job, self.data = work, work.job, work.data
        self.epochs = self.job.experiment.epochs
        self.sessions = self.data.sessions(self.job.sessions)
        self.is_base_only = self.job.recipe().shared.base_only
        self.timed_images: set[bytes] = set()  # whose reading its time includes

    def models(self, stored: bytes | None) -> Iterator[tuple[int, nn.Module]]:
        """Yield each session's model, without any head. A stored one is not trained again."""
        if self.job.recipe().fits_on_features():  # the job without its head has trained them
            stored = self.work.artifact(self.job.trained_model())
            if not self.is_base_only:
                self.work.inherited_update_seconds += stored_seconds(stored)
            elif self.job.reaches_last_session():  # all sessions share it, so it counts once
                self.work.inherited_seconds += stored_seconds(stored)
        self.work.run.epochs = len(self.sessions) * self.epochs
        for session in self.sessions:
            yield session, self.restore(stored, session) if stored else self.train(session)

    def declaration(self) -> dict[str, Any]:
        """Return what it uses beyond the shared protocol."""
        resampling = self.job.recipe().part("resampling")
        views = resampling.views if resampling else None
        return {"old_data": True, "views": views, "teacher": None, "own_solver": None, "stages": {}}

    def train(self, session: int) -> Classifier:
        """Train a session's model. Only session 0 may keep an earlier epoch than its last."""
        run, preprocessing = self.work.run, self.work.preprocessing
        model, training = self.set_up(session)
        if self.job.experiment.finetune:
            images = self.data.training_images(session)
            start_from_class_means(model, EvaluationView(images, preprocessing))
        held_out = EvaluationView(self.data.validation_images(session), preprocessing)

        def objective(epoch: int) -> float | None:
            if not self._is_on_curve(session, epoch):
                return None
            return self.data.metrics([self.validate(model, held_out, session)])[self.job.objective]

        if session == 0 and self.job.recipe().shared.best_epoch:
            run.train(training, accuracy=lambda: self.validate(model, held_out, 0).acc or 0)
        else:
            run.train(training, objective=objective)
        return model

    def set_up(self, session: int) -> tuple[Classifier, Training]:
        need, generator = self.job.generator(session), None
        if need:  # it counts at what it cost, wherever it was trained
            generator = self.work.artifact(need)
            self.work.inherited_update_seconds += stored_seconds(generator)
        images = self.data.training_images(session)
        return new_training(self.work, self.recipe(session), images, generator)

    def restore(self, weights: bytes, session: int) -> Classifier:
        """Take a session's model out of a job's artifact."""
        work, experiment = self.work, self.job.experiment
        with work.run.paused():
            model = _new_model(work, self.objective(session)).eval()
            if experiment.keeps_pretrained_weights:
                load_pretrained(model.backbone, experiment, work.run.context, work.hardware)
            unpack(weights, f"session{0 if self.is_base_only else session}", into=model)
        return model

    def objective(self, session: int) -> CrossEntropy:
        """Rebuild the loss of a session's model, as far as its classifier depends on that."""
        counts = np.bincount(self.data.training_images(session).labels)
        known = LossContext(
            torch.tensor(counts, dtype=torch.float32), sum(self.data.task_sizes), self.epochs
        )
        return build_objective(self.recipe(session), known)

    def recipe(self, session: int) -> Recipe:
        return self.job.recipe() if session else self.job.recipe().in_base_session()

    def validate(self, model: Classifier, view: EvaluationView, session: int) -> SessionScores:
        predictions = predict(self.work.with_names(model, session), view)
        return self.data.score(predictions, view.host_labels, session)

    def _is_on_curve(self, session: int, epoch: int) -> bool:
        if self.job.split != "validation" or session != self.sessions[-1]:
            return False
        epochs_left = self.epochs - 1 - epoch
        return epochs_left % math.ceil(self.epochs / CURVE_POINTS) == 0


def new_training(
    work: Workspace[Job | FinetuneJob],
    recipe: Recipe,
    images: Images,
    generator: bytes | None = None,
) -> tuple[Classifier, Training]:
    """Return a new model, and the training of it on these images."""
    experiment, seed, task_sizes = work.job.experiment, work.job.seed, work.data.task_sizes
    view, shared = TrainingView(images, work.preprocessing), recipe.shared
    training_set = TrainingSet(view, task_sizes[0], shared.batch_size, experiment, seed, generator)
    parts = build_parts(recipe, training_set, all_classes=sum(task_sizes))  # it may make images
    with work.run.paused():  # a process's first network takes seconds of imports
        model, scales_loss = _new_model(work, parts.upright), work.hardware.scales_loss
        load_pretrained(model.backbone, experiment, work.run.context, work.hardware)
        return model, Training(model, parts, shared, experiment.epochs, seed, scales_loss)


def _new_model(work: Workspace[Job | FinetuneJob], objective: CrossEntropy) -> Classifier:
    backbone, seen = partial(backbone_for, work.job.experiment), len(objective.session.counts)
    projector = work.job.recipe().shared.projector
    return Classifier(backbone, objective.make_head, seen, work.job.seed, work.hardware, projector)


@torch.no_grad()
def start_from_class_means(model: Classifier, view: EvaluationView) -> None:
    """Set the classifier's rows, since a random one's gradients would wreck pretrained features."""
    rows = getattr(model.head, "weight", None)
    if rows is None or rows.shape[1:] != (model.backbone.width,):  # as ETF's fixed frame
        return
    batches = view if view.preprocessing.features else map(model.eval().features, view)
    features = torch.cat(list(batches))
    labels = torch.tensor(view.host_labels, device=features.device)
    sums = torch.zeros_like(rows[: model.seen_classes]).index_add_(0, labels, features)
    rows[: model.seen_classes] = at_length(sums)
