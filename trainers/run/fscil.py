"""Runs an FSCIL method: hands it each session's images in turn, and nothing else."""

from collections.abc import Iterator
from dataclasses import replace
from typing import cast

import torch
from torch import Tensor, nn

from spaces import registry
from spaces.fscil import MethodSettings
from spaces.jobs import Job, StageJob
from trainers.data.dataset import Images
from trainers.encoders.backbones import Backbone
from trainers.encoders.building import load_pretrained
from trainers.encoders.classifier import seeded
from trainers.encoders.frozen import preprocessing_for
from trainers.encoders.views import EvaluationView, TrainingView
from trainers.engine.artifacts import (
    load_resized,
    pack,
    require_artifact,
    stored_seconds,
    unpack_tensors,
)
from trainers.engine.checkpoints import CheckpointedRun
from trainers.engine.hardware import Hardware
from trainers.engine.loop import class_scores, top_classes
from trainers.fscil.method import FscilMethod, Setup
from trainers.fscil.session import BaseSession, Session, SessionContext
from trainers.run.trainer import Declaration, InheritedSeconds
from trainers.samplers.resampler import TrainingSet
from trainers.validation.session_data import SessionData
from trainers.validation.tuner import Tuner


def new_method(settings: MethodSettings, setup: Setup, seed: int) -> FscilMethod:
    with seeded(seed):
        method: FscilMethod = registry.find(settings.name).load()(settings, setup)
    return setup.hardware.place(method).eval()


def learn_session(method: FscilMethod, shots: Images, number: int, context: SessionContext) -> None:
    """Its randomness depends on the session's number alone, so a saved model goes on alike."""
    session = Session(shots.copied(), number, _suited_to(method, context))
    torch.manual_seed(int(session.rng.integers(2**63)))
    with method.setup.hardware.full_float32():
        method.learn(session)
    method.eval()


def _suited_to(method: FscilMethod, context: SessionContext) -> SessionContext:
    setup = method.setup
    preprocessing = context.preprocessing.batched_for(setup.experiment, setup.shape, method.copies)
    return replace(context, preprocessing=preprocessing, scales_loss=setup.hardware.scales_loss)


class FscilTraining:
    def __init__(
        self, job: Job | StageJob, data: SessionData, hardware: Hardware, run: CheckpointedRun
    ) -> None:
        self.job, self.data, self.context, self.run = job, data, run.context, run
        self.base_images = data.training_images(0)
        preprocessing = preprocessing_for(job.experiment, self.base_images, hardware, run)
        # The published rates of the stages after the first are rates for SGD.
        shared = job.recipe().shared
        shared = shared if isinstance(job, StageJob) else shared.as_in_the_paper()
        shape = preprocessing.input_shape(self.base_images)
        self.setup = Setup(job.experiment, data.task_sizes, len(self.base_images), shape, hardware)
        self.method = self._new_method(job)
        context = SessionContext(preprocessing, shared, job.seed, run)
        self.session_context = _suited_to(self.method, context)
        self.preprocessing = self.session_context.preprocessing
        self.inherited = InheritedSeconds()

    def pretrain(self) -> bytes:
        assert isinstance(self.job, StageJob)
        teacher = None
        if stage := self.job.teacher():
            self._inherit(stage, teacher := self._new_method(stage))
        self.method.pretrain(self._base_session(teacher))
        seconds = torch.tensor(self.run.seconds + self.inherited.total)
        return pack({"method": self.method}, seconds=seconds)

    def models(self, stored: bytes | None) -> Iterator[tuple[int, nn.Module]]:
        """Yield one model again and again, as it learns each session."""
        assert isinstance(self.job, Job)
        last = self.data.sessions(self.job.sessions)[-1]
        if stored:
            load_resized(self.method, unpack_tensors(stored, f"session{last}"))
            yield last, self.method
            return
        self._inherit(self.job.first_stage(), self.method)
        self.method.fit_base(self._base_session(None))
        self.method.eval()
        yield 0, self.method
        for number in range(1, last + 1):
            learn_session(self.method, self.data.shots(number), number, self.session_context)
            yield number, self.method

    def declaration(self) -> Declaration:
        method = self.method
        return Declaration(
            old_data=False, views=method.views, teacher=method.teacher, stages=method.stages
        )

    def _new_method(self, job: Job | StageJob) -> FscilMethod:
        method = new_method(cast(MethodSettings, job.recipe().part("fscil")), self.setup, job.seed)
        # Otherwise the first stage brings every weight. A method's own network has none to load.
        is_needed = isinstance(self.job, StageJob) or job.experiment.keeps_pretrained_weights
        if is_needed and isinstance(method.backbone, Backbone):
            load_pretrained(method.backbone, job.experiment, self.context, self.setup.hardware)
        return method

    def _base_session(self, teacher: FscilMethod | None) -> BaseSession:
        view, job = TrainingView(self.base_images, self.preprocessing), self.job
        batch_size = self.session_context.shared.batch_size
        images = TrainingSet(view, self.setup.base_classes, batch_size, job.experiment, job.seed)
        torch.manual_seed(job.seed)
        return BaseSession(
            images, self.data.seen(self.data.held_out, 0), self.session_context, teacher
        )

    def _inherit(self, stage: StageJob, into: FscilMethod) -> None:
        with self.run.paused():
            artifact = require_artifact(self.context, stage)
        self.inherited.base_session += stored_seconds(artifact)
        load_resized(into, unpack_tensors(artifact, "method"))


class FscilSessions(FscilTraining):
    """A whole job of an FSCIL method. The method itself never sees what its offset is fitted on."""

    def __init__(
        self, job: Job, data: SessionData, hardware: Hardware, run: CheckpointedRun, tuner: Tuner
    ) -> None:
        super().__init__(job, data, hardware, run)
        self.tuner = tuner

    def models(self, stored: bytes | None) -> Iterator[tuple[int, nn.Module]]:
        assert isinstance(self.job, Job)
        scored = self.data.sessions(self.job.sessions)
        for number, method in super().models(stored):
            if number == 0:
                with self.run.paused():
                    self.tuner.base_session_acc = self._base_accuracy()
            if number and number in scored:
                choice = self.tuner.choose(number, [None], lambda images: [self._scores(images)])
                method = self.tuner.shifted(method, choice)
            yield number, method

    def _scores(self, images: Images) -> Tensor:
        return class_scores(self.method, EvaluationView(images, self.preprocessing))

    def _base_accuracy(self) -> float:
        images = self.data.seen(self.data.held_out, 0)
        return self.data.score(top_classes(self._scores(images)), images.labels, 0).base_acc
