"""Joint training: each session trains from scratch on all the classes seen so far."""

import math
import time
from copy import deepcopy

import numpy as np
import torch

from spaces.experiment import Job
from spaces.recipe import Recipe
from trainers.data.dataset import Dataset, Images, Indices
from trainers.data.splits import Partition, partition_for_testing, partition_for_tuning
from trainers.data.views import EvaluationView, Standardiser, TrainingView
from trainers.hardware import Hardware
from trainers.imbalance.objective import Session
from trainers.imbalance.parts import build_parts
from trainers.loop import Training, predict
from trainers.metrics import score_session, summarise
from trainers.models.classifier import Classifier
from trainers.results import Diverged, Monitor, Progress, Result, SessionScores

CURVE_POINTS = 20


def run_job(job: Job, dataset: Dataset, device: str, monitor: Monitor) -> Result:
    experiment = job.experiment
    if job.split == "test":
        partition = partition_for_testing(dataset, experiment.split_seed)
        scored = dataset.read_test()
    else:
        partition = partition_for_tuning(dataset, experiment.validation, experiment.split_seed)
        scored = partition.held_out

    started = time.perf_counter()
    joint = JointTraining(job, partition, Hardware.choose(device, experiment.precision), monitor)
    scores = []
    for session in joint.sessions:
        model = joint.train(session)
        predictions, session_scores = joint.score(model, joint.view(scored, session), session)
        scores.append(session_scores)
    return Result(
        split=job.split,
        validation=None if job.split == "test" else experiment.validation,
        metrics=summarise(scores, partition.task_sizes),
        sessions=scores,
        predictions=predictions.tolist(),
        train_seconds=time.perf_counter() - started,
        hardware=joint.hardware.describe(),
    )


class JointTraining:
    """Trains a job's sessions. It holds no test image, so none can steer a training."""

    def __init__(
        self, job: Job, partition: Partition, hardware: Hardware, monitor: Monitor
    ) -> None:
        self.job, self.partition, self.hardware, self.monitor = job, partition, hardware, monitor
        self.recipe = Recipe.parse(job.method, job.params)
        self.epochs = job.experiment.epochs
        every_session = range(len(partition.task_sizes))
        self.sessions = every_session if job.sessions == "all" else every_session[-1:]
        self.standardise = Standardiser.fit(self._seen(partition.train, 0).pixels, hardware.device)

    def train(self, session: int) -> Classifier:
        """Session 0 keeps its best validation epoch (the later on a tie); the others their last."""
        model, training = self.set_up(session)
        held_out = self.view(self.partition.held_out, session)
        best_accuracy, best_state = 0.0, None
        for epoch in range(self.epochs):
            loss = training.run_epoch(epoch).item()
            if not math.isfinite(loss):
                raise Diverged(f"the loss is {loss} in epoch {epoch + 1}")

            objective = None
            if session == 0:
                _, scores = self.score(model, held_out, session)
                if scores.acc >= best_accuracy:
                    best_accuracy, best_state = scores.acc, deepcopy(model.state_dict())
            elif self._is_on_curve(session, epoch):
                _, scores = self.score(model, held_out, session)
                objective = summarise([scores], self.partition.task_sizes)[self.job.objective]

            done = self.sessions.index(session) * self.epochs + epoch + 1
            self.monitor.epoch_done(
                Progress(done, len(self.sessions) * self.epochs, loss, objective)
            )
        if best_state is not None:
            model.load_state_dict(best_state)
        return model

    def set_up(self, session: int) -> tuple[Classifier, Training]:
        experiment, seed = self.job.experiment, self.job.seed
        recipe = self.recipe if session else self.recipe.in_base_session()
        images = self._training_images(session)
        view = TrainingView(images, self.standardise, experiment.pad, experiment.flip)
        counts = torch.tensor(np.bincount(images.labels), dtype=torch.float32, device=view.device)
        parts = build_parts(
            recipe, view, Session(counts, sum(self.partition.task_sizes), self.epochs)
        )
        model = Classifier(
            experiment.backbone, parts.objective.make_head, len(counts), seed, self.hardware
        )
        return model, Training(model, parts, recipe.shared, self.epochs, seed)

    def view(self, images: Images, session: int) -> EvaluationView:
        return EvaluationView(self._seen(images, session), self.standardise)

    def score(
        self, model: Classifier, view: EvaluationView, session: int
    ) -> tuple[Indices, SessionScores]:
        predictions = predict(model, view)
        tasks = self.partition.task_sizes[: session + 1]
        return predictions, score_session(predictions, view.host_labels, tasks)

    def _training_images(self, session: int) -> Images:
        train, tenth = self._seen(self.partition.train, session), self.partition.held_out
        if session and self.job.split == "test" and self.job.experiment.joint_data == "all":
            return Images(
                np.concatenate([train.pixels, tenth.pixels]),
                np.concatenate([train.labels, tenth.labels]),
            )
        return train

    def _is_on_curve(self, session: int, epoch: int) -> bool:
        if self.job.split != "validation" or session != self.sessions[-1]:
            return False
        epochs_left = self.epochs - 1 - epoch
        return epochs_left % math.ceil(self.epochs / CURVE_POINTS) == 0

    def _seen(self, images: Images, session: int) -> Images:
        return images.take(images.labels < sum(self.partition.task_sizes[: session + 1]))
