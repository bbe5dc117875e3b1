"""Joint training: each session trains from scratch on all the classes seen so far."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from spaces.jobs import Job
from spaces.recipe import Recipe
from trainers.encoders.building import backbone_for, load_pretrained
from trainers.encoders.classifier import Classifier
from trainers.encoders.finetuning import at_length
from trainers.encoders.frozen import preprocessing_for
from trainers.encoders.views import EvaluationView, TrainingView
from trainers.engine.artifacts import require_artifact, stored_seconds, unpack
from trainers.engine.checkpoints import CheckpointedRun
from trainers.engine.hardware import Hardware
from trainers.engine.loop import predict
from trainers.losses.cross_entropy import CrossEntropy, LossContext
from trainers.run.trainer import Declaration, InheritedSeconds
from trainers.runtime.results import SessionScores
from trainers.samplers.resampler import TrainingSet
from trainers.steps.training import Training, build_objective, build_parts
from trainers.validation.session_data import SessionData

CURVE_POINTS = 20


class JointTraining:
    def __init__(
        self, job: Job, data: SessionData, hardware: Hardware, run: CheckpointedRun
    ) -> None:
        self.job, self.data, self.hardware = job, data, hardware
        self.run, self.context = run, run.context
        self.epochs = job.experiment.epochs
        self.inherited = InheritedSeconds()
        self.sessions = data.sessions(job.sessions)
        self.preprocessing = preprocessing_for(
            job.experiment, data.training_images(0), hardware, run
        )

    def models(self, stored: bytes | None) -> Iterator[tuple[int, nn.Module]]:
        self.run.epochs = len(self.sessions) * self.epochs
        for session in self.sessions:
            yield session, self.restore(stored, session) if stored else self.train(session)

    def declaration(self) -> Declaration:
        resampling = self.job.recipe().part("resampling")
        return Declaration(old_data=True, views=resampling.views if resampling else None)

    def train(self, session: int) -> Classifier:
        """Session 0 keeps its best validation epoch; the others their last."""
        with self.run.paused():  # a generator counts at what it cost, wherever it was trained
            model, training = self.set_up(session)
        if self.job.experiment.finetune:
            images = self.data.training_images(session)
            start_from_class_means(model, EvaluationView(images, self.preprocessing))
        if generator := training.parts.resampler.data.generator:
            self.inherited.later_sessions += stored_seconds(generator)
        held_out = EvaluationView(self.data.seen(self.data.held_out, session), self.preprocessing)

        def objective(epoch: int) -> float | None:
            if not self._is_on_curve(session, epoch):
                return None
            return self.data.metrics([self.validate(model, held_out, session)])[self.job.objective]

        if session == 0:
            self.run.train(training, accuracy=lambda: self.validate(model, held_out, 0).acc or 0)
        else:
            self.run.train(training, objective=objective)
        return model

    def set_up(self, session: int) -> tuple[Classifier, Training]:
        experiment, recipe = self.job.experiment, self.recipe(session)
        images, generator = self.data.training_images(session), self.job.generator(session)
        training_set = TrainingSet(
            TrainingView(images, self.preprocessing),
            base_classes=self.data.task_sizes[0],
            batch_size=recipe.shared.batch_size,
            experiment=experiment,
            seed=self.job.seed,
            generator=require_artifact(self.context, generator) if generator else None,
        )
        parts = build_parts(recipe, training_set, all_classes=sum(self.data.task_sizes))
        model = self.new_model(parts.objective)
        load_pretrained(model.backbone, experiment, self.context, self.hardware)
        return model, Training(
            model, parts, recipe.shared, self.epochs, self.job.seed, self.hardware.scales_loss
        )

    def restore(self, weights: bytes, session: int) -> Classifier:
        """The session's model from a job's artifact."""
        model = self.new_model(self.objective(session)).eval()
        if self.job.experiment.keeps_pretrained_weights:
            load_pretrained(model.backbone, self.job.experiment, self.context, self.hardware)
        unpack(weights, f"session{session}", into=model)
        return model

    def objective(self, session: int) -> CrossEntropy:
        """What the session's model was trained with, as far as its classifier depends on that."""
        counts = np.bincount(self.data.training_images(session).labels)
        known = LossContext(
            torch.tensor(counts, dtype=torch.float32), sum(self.data.task_sizes), self.epochs
        )
        return build_objective(self.recipe(session), known)

    def recipe(self, session: int) -> Recipe:
        return self.job.recipe() if session else self.job.recipe().in_base_session()

    def new_model(self, objective: CrossEntropy) -> Classifier:
        backbone, seen = partial(backbone_for, self.job.experiment), len(objective.context.counts)
        return Classifier(backbone, objective.make_head, seen, self.job.seed, self.hardware)

    def validate(self, model: Classifier, view: EvaluationView, session: int) -> SessionScores:
        return self.data.score(predict(model, view), view.host_labels, session)

    def _is_on_curve(self, session: int, epoch: int) -> bool:
        if self.job.split != "validation" or session != self.sessions[-1]:
            return False
        epochs_left = self.epochs - 1 - epoch
        return epochs_left % math.ceil(self.epochs / CURVE_POINTS) == 0


@torch.no_grad()
def start_from_class_means(model: Classifier, view: EvaluationView) -> None:
    """A random classifier's first gradients would wreck the pretrained features."""
    rows = getattr(model.head, "weight", None)
    if rows is None or rows.shape[1:] != (model.backbone.width,):  # as ETF's fixed frame
        return
    features = torch.cat(
        [*(view if view.preprocessing.features else map(model.eval().features, view))]
    )
    labels = torch.tensor(view.host_labels, device=features.device)
    sums = F.one_hot(labels, model.seen_classes).T.float() @ features
    rows[: model.seen_classes] = at_length(sums)
