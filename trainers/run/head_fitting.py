"""Joint training with a head, an offset or both."""

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import nn

from spaces.heads import candidates
from spaces.jobs import Job
from trainers.data.dataset import Images
from trainers.encoders.classifier import Classifier
from trainers.encoders.pooling import MIRRORED
from trainers.engine.artifacts import require_artifact, stored_seconds
from trainers.engine.checkpoints import CheckpointedRun
from trainers.engine.hardware import Hardware
from trainers.heads.headed import Body, Headed
from trainers.run.joint import JointTraining
from trainers.run.trainer import Declaration
from trainers.validation.session_data import SessionData
from trainers.validation.tuner import Tuner


class HeadFitting(JointTraining):
    """Builds on the models that the same job without its head and offset has trained."""

    def __init__(
        self, job: Job, data: SessionData, hardware: Hardware, run: CheckpointedRun, tuner: Tuner
    ) -> None:
        super().__init__(job, data, hardware, run)
        self.tuner, self.mirrors = tuner, False

    def models(self, stored: bytes | None) -> Iterator[tuple[int, nn.Module]]:
        with self.run.paused():
            weights = require_artifact(self.context, self.job.trained_model())
        self.inherited.later_sessions = stored_seconds(weights)
        for session in self.sessions:
            model = self.restore(weights, session)
            yield session, self._finished(model, session) if session else model

    def declaration(self) -> Declaration:
        declared = super().declaration()
        views = "; ".join(filter(None, [declared.views, MIRRORED if self.mirrors else None]))
        return replace(declared, views=views or None)

    def _finished(self, model: Classifier, session: int) -> nn.Module:
        heads = candidates(self.job.recipe().part("head"))
        body = Body(self, session, model, heads)
        fitted: dict[int, Headed] = {}

        @torch.no_grad()
        def scores(images: Images) -> list[torch.Tensor]:
            readout = body.read(images)
            fitted.update(enumerate(map(body.with_head, heads)))
            return [headed.score(readout) for headed in fitted.values()]

        choice = self.tuner.choose(session, heads, scores)
        headed = fitted[choice.place] if fitted else body.with_head(heads[choice.place])
        if not (choice.head or self.job.recipe().part("balance")):
            return model  # as a model file without a head or an offset is read
        self.mirrors = headed.reading.views > 1
        return self.tuner.shifted(headed, choice)
