"""Runs an FSCIL method: hands it each session's images in turn, and nothing else."""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from spaces.fscil import MethodSettings
from spaces.jobs import FOLDS, Job, StageJob
from trainers.encoders.backbones import Backbone
from trainers.encoders.building import load_pretrained
from trainers.encoders.views import TrainingView
from trainers.engine.artifacts import load_resized, pack, stored_seconds, unpack_tensors
from trainers.engine.hardware import seed_torch
from trainers.fscil.method import FscilMethod, Setup
from trainers.fscil.session import BaseSession, SessionContext
from trainers.model.incremental import learn_session, new_method, suited_to, with_head
from trainers.run.workspace import Workspace
from trainers.samplers.resampler import TrainingSet
from trainers.validation.rounds import folds_by_class
from trainers.validation.session_data import SessionData


class FscilTraining:
    def __init__(self, work: Workspace[Job | StageJob]) -> None:
        job, data = work.job, work.data
        self.work, self.job, self.data = work, job, data
        self.base_images = images = data.training_images(0)
        # The published rates of the stages after the first are rates for SGD.
        shared = job.recipe().shared
        shared = shared if isinstance(job, StageJob) else shared.as_in_the_paper()
        shape = work.preprocessing.input_shape(images)
        self.setup = Setup(job.experiment, data.task_sizes, len(images), shape, work.hardware)
        self.method = self._new_method(job)
        self.has_own_network = not isinstance(self.method.backbone, Backbone)
        self.left_out: list[tuple[int, FscilMethod]] = []  # by fold: its session, and its copy
        context = SessionContext(work.preprocessing, shared, job.seed, work.run)
        self.context = suited_to(self.method, context)
        work.preprocessing = self.context.preprocessing  # so that scoring takes its batches too

    def pretrain(self) -> bytes:
        """Train a first stage, and return its artifact."""
        assert isinstance(self.job, StageJob)
        stage, teacher = self.job.teacher(), None
        if stage:
            teacher = self._new_method(stage)
            self._inherit(stage, teacher)
        base = self._base_session(teacher)
        self.method.pretrain(base)
        base.refuse_additions()
        return pack({"method": self.method}, seconds=torch.tensor(self.work.total_seconds))

    def models(self, stored: bytes | None) -> Iterator[tuple[int, nn.Module]]:
        """Yield one model again and again, as it learns each session, or else the stored one."""
        assert isinstance(self.job, Job)
        last, head = self.data.sessions(self.job.sessions)[-1], self.job.recipe().head()
        if stored:
            self.method = with_head(self.method, head, self.job.seed)
            load_resized(self.method, unpack_tensors(stored, f"session{last}"))
            yield last, self.method
            return
        self._inherit(self.job.first_stage(), self.method)
        self.method.fit_base(self._base_session(None))
        if head:
            self.method = with_head(self.method, head, self.job.seed)
            self.method.fit_base(self._base_session(None))
        self.method.eval()
        if self.job.experiment.validation == "shots":
            self.left_out = [(0, deepcopy(self.method)) for _ in range(FOLDS)]
        yield 0, self.method
        for number in range(1, last + 1):
            learn_session(self.method, self.data.shots(number).copied(), number, self.context)
            yield number, self.method

    def validation_scores(self, validation: SessionData, session: int) -> Tensor:
        """Score a session's validation images. A shot's model is a copy that has not seen it."""
        images = validation.validation_images(session)
        if not (validation.validates_on_shots and session):
            return self.work.scores(self.method, images)
        folds = folds_by_class(images)
        scores = [
            self.work.scores(self._without(fold, session), images.take(folds == fold))
            for fold in np.unique(folds).tolist()
        ]
        return torch.cat(scores)[np.argsort(np.argsort(folds, kind="stable"))]

    def _without(self, fold: int, session: int) -> FscilMethod:
        """Return the copy of the method that learns without this fold, as of this session."""
        learned, method = self.left_out[fold]
        for number in range(learned + 1, session + 1):
            shots = self.data.shots(number)
            kept = shots.take(folds_by_class(shots) != fold)
            learn_session(method, kept.copied(), number, self.context)
        self.left_out[fold] = (session, method)
        return method

    def declaration(self) -> dict[str, Any]:
        """Return what it uses beyond the shared protocol."""
        declared = {name: getattr(self.method, name) for name in ("views", "teacher", "stages")}
        solvers = filter(None, [self.method.own_solver, self.method.session_solver])
        if self.has_own_network:  # which loads no weights
            declared["pretraining"] = None
        return {"old_data": False, "own_solver": "; ".join(solvers) or None, **declared}

    def _new_method(self, job: Job | StageJob) -> FscilMethod:
        work = self.work
        settings = cast(MethodSettings, job.recipe().part("fscil"))
        # Otherwise the first stage brings every weight. A method's own network has none to load.
        is_needed = isinstance(self.job, StageJob) or job.experiment.keeps_pretrained_weights
        with work.run.paused():  # a process's first network takes seconds of imports
            method = new_method(settings, self.setup, job.seed)
            if is_needed and isinstance(method.backbone, Backbone):
                load_pretrained(method.backbone, job.experiment, work.run.context, work.hardware)
        return method

    def _base_session(self, teacher: FscilMethod | None) -> BaseSession:
        view, job = TrainingView(self.base_images, self.context.preprocessing), self.job
        batch_size = self.context.shared.batch_size
        images = TrainingSet(view, self.setup.base_classes, batch_size, job.experiment, job.seed)
        seed_torch(job.seed, view.device)
        return BaseSession(images, self.data.validation_images(0), self.context, teacher)

    def _inherit(self, stage: StageJob, into: FscilMethod) -> None:
        artifact = self.work.artifact(stage)
        self.work.inherited_seconds += stored_seconds(artifact)
        load_resized(into, unpack_tensors(artifact, "method"))
