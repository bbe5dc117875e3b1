"""Runs an FSCIL method: hands it each session's images in turn, and nothing else."""

from collections.abc import Iterator
from typing import cast

import torch

from spaces.fscil import MethodSettings
from spaces.jobs import Job, StageJob
from spaces.plugins import load_plugin
from trainers.data.dataset import Images
from trainers.data.views import Preprocessing, TrainingView
from trainers.engine.artifacts import (
    load_pretrained,
    load_resized,
    pack,
    require_artifact,
    stored_seconds,
    unpack_tensors,
)
from trainers.engine.checkpoints import CheckpointedRun
from trainers.engine.hardware import Hardware
from trainers.fscil import cec, fact, limit, prototype, s3c, savc, teen, warp, yourself
from trainers.fscil.method import FscilMethod, Setup
from trainers.fscil.session import BaseSession, Session, SessionContext
from trainers.imbalance.resampler import TrainingSet
from trainers.models.backbones import ResNet
from trainers.models.classifier import seeded
from trainers.protocol import SessionData
from trainers.results import JobContext

METHODS: dict[str, type[FscilMethod]] = {
    "prototype": prototype.Prototype,
    "cec": cec.Cec,
    "fact": fact.Fact,
    "teen": teen.Teen,
    "s3c": s3c.S3c,
    "warp": warp.Warp,
    "savc": savc.Savc,
    "limit": limit.Limit,
    "yourself": yourself.Yourself,
}


def new_method(settings: MethodSettings, setup: Setup, seed: int) -> FscilMethod:
    with seeded(seed):
        method = (METHODS.get(settings.name) or load_plugin(settings.name))(settings, setup)
    return setup.hardware.place(method).eval()


def learn_session(method: FscilMethod, shots: Images, number: int, context: SessionContext) -> None:
    """Its randomness depends on the session's number alone, so a saved model goes on alike."""
    session = Session(shots.copied(), number, context)
    torch.manual_seed(int(session.rng.integers(2**63)))
    method.learn(session)
    method.eval()


class FscilTraining:
    def __init__(
        self,
        job: Job | StageJob,
        data: SessionData,
        hardware: Hardware,
        context: JobContext,
        run: CheckpointedRun,
    ) -> None:
        self.job, self.data, self.context, self.run = job, data, context, run
        self.base_images = data.training_images(0)
        self.preprocessing = Preprocessing.of(job.experiment, self.base_images, hardware.device)
        self.session_context = SessionContext(
            self.preprocessing, job.recipe().shared, job.seed, run
        )
        shape = self.preprocessing.input_shape(self.base_images)
        self.setup = Setup(job.experiment, data.task_sizes, len(self.base_images), shape, hardware)
        self.method = self._new_method(job)
        self.inherited_seconds = 0.0  # what the shared stages cost when they were trained

    def pretrain(self) -> bytes:
        assert isinstance(self.job, StageJob)
        if isinstance(self.method.backbone, ResNet):
            load_pretrained(self.method.backbone, self.job.experiment, self.context)
        teacher = None
        if stage := self.job.teacher():
            self._inherit(stage, teacher := self._new_method(stage))
        self.method.pretrain(self._base_session(teacher))
        seconds = torch.tensor(self.run.seconds + self.inherited_seconds)
        return pack({"method": self.method}, seconds=seconds)

    def sessions(self) -> Iterator[int]:
        """Yield each session's number once the method has learned it."""
        assert isinstance(self.job, Job)
        self._inherit(self.job.first_stage(), self.method)
        self.method.fit_base(self._base_session(None))
        self.method.eval()
        yield 0
        for number in range(1, len(self.data.task_sizes)):
            learn_session(self.method, self.data.shots(number), number, self.session_context)
            yield number

    def _new_method(self, job: Job | StageJob) -> FscilMethod:
        return new_method(cast(MethodSettings, job.recipe().part("fscil")), self.setup, job.seed)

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
        self.inherited_seconds += stored_seconds(artifact)
        load_resized(into, unpack_tensors(artifact, "method"))
