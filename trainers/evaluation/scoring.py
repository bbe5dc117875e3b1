"""Train a job's sessions, by joint training or an FSCIL method, and score each as it ends."""

from collections.abc import Iterator
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from spaces.jobs import Job
from trainers.data.dataset import Dataset, Images
from trainers.data.listing import as_text
from trainers.data.views import EvaluationView, Preprocessing
from trainers.engine.artifacts import (
    load_resized,
    pack,
    require_artifact,
    stored_seconds,
    unpack_tensors,
)
from trainers.engine.checkpoints import CheckpointedRun
from trainers.engine.hardware import Hardware
from trainers.engine.loop import predict
from trainers.evaluation.costs import count_flops, count_parameters
from trainers.fscil.protocol import FscilTraining
from trainers.heads import Headed
from trainers.joint import JointTraining
from trainers.model_file import Card, TrainedModel
from trainers.models.classifier import Classifier
from trainers.protocol import SessionData

KEPT_FEATURES = 5000  # test images


class Scoring:
    """With `stored`, the artifact of the same job, nothing is trained again."""

    def __init__(
        self,
        job: Job,
        dataset: Dataset,
        data: SessionData,
        hardware: Hardware,
        run: CheckpointedRun,
        stored: bytes | None = None,
    ) -> None:
        self.job, self.dataset, self.data = job, dataset, data
        self.run, self.stored = run, stored
        self.class_names = [*map(as_text, dataset.class_names)]
        self.sessions = self.data.sessions(job.sessions)
        self.trainer: FscilTraining | JointTraining
        if job.recipe().part("fscil"):
            self.trainer = FscilTraining(job, data, hardware, run.context, run)
        else:
            self.trainer = JointTraining(job, data, hardware, run.context)
        self.preprocessing: Preprocessing = self.trainer.preprocessing

    def outcome(self) -> dict[str, Any]:
        """The fields of its Result. `self.model` is then the last session's."""
        job, data = self.job, self.data
        # Read first, so that a broken test folder does not cost a training.
        all_scored = self.dataset.read_test() if job.split == "test" else data.held_out
        scores, seconds, began = [], [], 0.0
        kept: dict[str, nn.Module] = {}
        for session, self.model in self._models():  # noqa: B020
            seconds.append(self.run.seconds - began)
            if session in self.sessions:
                scored = data.seen(all_scored, session)
                predictions = predict(self.model, EvaluationView(scored, self.preprocessing))
                scores.append(data.score(predictions, scored.labels, session))
                # An FSCIL method is one model that grows.
                kept = {} if isinstance(self.trainer, FscilTraining) else kept
                kept[f"session{session}"] = self.model
            began = self.run.seconds

        is_joint = isinstance(self.trainer, JointTraining)
        inherited = self.trainer.inherited_seconds
        outcome = {
            "metrics": data.metrics(scores),
            "scored_on": all_scored.fingerprint(),
            "sessions": scores,
            "labels": scored.labels.tolist(),
            "predictions": predictions.tolist(),
            "protocol": self._protocol(),
            "train_seconds": self.run.seconds + inherited,
            "update_seconds": seconds[-1] + inherited * is_joint,
        }
        if job.split == "test":
            shape = self.preprocessing.input_shape(all_scored)
            outcome["flops"] = count_flops(self.model, shape)
            outcome["parameters"] = count_parameters(self.model)
            outcome["validation_metrics"] = self._validation_metrics()
            outcome["class_names"] = self.class_names
        if job.keep_weights:
            features = self._features(all_scored) if job.split == "test" else {}
            outcome["artifact"] = pack(
                kept, **features, seconds=torch.tensor(outcome["train_seconds"])
            )
        return outcome

    def trained_model(self) -> TrainedModel:
        job, sessions, base = self.job, self.sessions[-1] + 1, self.data.training_images(0)
        card = Card(
            method=job.method,
            params=job.params,
            class_names=tuple(self.class_names[: sum(self.data.task_sizes[:sessions])]),
            sessions=sessions,
            seed=job.seed,
            experiment=job.experiment,
            base_images=len(base),
            stored_shape=base.shape,
            channels=(
                tuple(self.preprocessing.mean.tolist()),
                tuple(self.preprocessing.deviation.tolist()),
            ),
        )
        return TrainedModel(card, self.model)

    def _models(self) -> Iterator[tuple[int, nn.Module]]:
        trainer, last = self.trainer, self.sessions[-1]
        if isinstance(trainer, FscilTraining):
            if self.stored:
                load_resized(trainer.method, unpack_tensors(self.stored, f"session{last}"))
            for session in [last] if self.stored else trainer.sessions():
                yield session, trainer.method
                if session == last:
                    return
            return
        head, weights = self.job.recipe().part("head"), self.stored
        if head:
            with self.run.paused():
                weights = require_artifact(self.run.context, self.job.trained_model())
            trainer.inherited_seconds = stored_seconds(weights)
        self.run.epochs = len(self.sessions) * trainer.epochs
        for session in self.sessions:
            if weights is None:
                yield session, trainer.train(session, self.run)
            elif own_head := trainer.recipe(session).part("head"):
                yield session, Headed.fit(trainer, weights, session, own_head)
            else:
                yield session, trainer.restore(weights, session)[0]

    def _protocol(self) -> dict[str, Any]:
        experiment, method = self.job.experiment, getattr(self.trainer, "method", None)
        resampling = self.job.recipe().part("resampling")
        return {
            "chosen_on": "validation",
            "epochs": experiment.epochs,
            "stages": method.stages if method else {},
            "views": method.views if method else resampling and resampling.views,
            "teacher": method.teacher if method else None,
            "pretraining": experiment.weights,
            "old_data": method is None,
        }

    def _validation_metrics(self) -> dict[str, float | None] | None:
        """Where a validation job would train this very model, it need not run."""
        if not self.job.validates_too():
            return None
        tuning = SessionData(self.dataset, self.job.experiment, "validation")
        predictions = predict(self.model, EvaluationView(tuning.held_out, self.preprocessing))
        return tuning.metrics(
            [tuning.score(predictions, tuning.held_out.labels, self.sessions[-1])]
        )

    @torch.no_grad()
    def _features(self, test: Images) -> dict[str, Tensor]:
        """For a report's figures: of the same images after every session, whatever their class."""
        sample = test.take(np.arange(0, len(test), -(-len(test) // KEPT_FEATURES)))
        view, model = EvaluationView(sample, self.preprocessing), cast(Classifier, self.model)
        features = torch.cat([*map(model.features, view)]).half()
        return {"features": features, "feature_labels": torch.tensor(sample.labels)}
