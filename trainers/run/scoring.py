"""Train a job's sessions, by joint training or an FSCIL method, and score each as it ends."""

from dataclasses import asdict
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from spaces.jobs import Job
from spaces.method import Method
from trainers.data.dataset import Dataset, Images, Indices
from trainers.data.listing import as_text
from trainers.encoders.classifier import Classifier
from trainers.encoders.views import EvaluationView
from trainers.engine.artifacts import pack
from trainers.engine.loop import class_scores, predict, top_classes
from trainers.model.costs import count_flops, count_parameters
from trainers.model.file import Card, TrainedModel
from trainers.run.trainer import Trainer
from trainers.runtime.results import RIGHT, WRONG
from trainers.validation.calibration import Calibration, calibrate
from trainers.validation.offset import TradeOff, unshifted
from trainers.validation.session_data import SessionData
from trainers.validation.tuner import Choice, Tuner

KEPT_FEATURES = 5000  # test images
TRADE_OFF_POINTS = 31


class Scoring:
    def __init__(
        self, job: Job, dataset: Dataset, data: SessionData, trainer: Trainer, tuner: Tuner
    ) -> None:
        self.job, self.dataset, self.data, self.trainer = job, dataset, data, trainer
        self.tuner, self.run = tuner, tuner.run
        self.class_names = [*map(as_text, dataset.class_names)]
        self.sessions = self.data.sessions(job.sessions)
        self.preprocessing = trainer.preprocessing

    def outcome(self, stored: bytes | None = None) -> dict[str, Any]:
        """Return the fields of the job's Result. `self.model` is then the last session's model."""
        job, data, self.tuner.stored = self.job, self.data, stored
        # Read first, so that a broken test folder does not cost a training.
        all_scored = self.dataset.read_test() if job.split == "test" else data.held_out
        scores, marks, seconds, began = [], [], [], 0.0
        kept: dict[str, nn.Module] = {}
        for session, self.model in self.trainer.models(stored):  # noqa: B020
            seconds.append(self.run.seconds - began)
            if session in self.sessions:
                scored = data.seen(all_scored, session)
                logits = class_scores(self.model, EvaluationView(scored, self.preprocessing))
                fair = self._choice(session).cross_fitted if job.split == "validation" else None
                predictions = top_classes(logits) if fair is None else fair
                scores.append(data.score(predictions, scored.labels, session))
                marks.append("".join(np.where(predictions == scored.labels, RIGHT, WRONG)))
                # A model that grows from session to session is kept once.
                plain = unshifted(self.model)
                kept = {name: model for name, model in kept.items() if model is not plain}
                kept[f"session{session}"] = plain
            began = self.run.seconds

        inherited = self.trainer.inherited
        outcome = {
            "metrics": data.metrics(scores),
            "scored_on": all_scored.fingerprint(),
            "sessions": scores,
            "labels": scored.labels.tolist(),
            "predictions": predictions.tolist(),
            "earlier_marks": marks[:-1],
            "protocol": self._protocol(),
            "train_seconds": self.run.seconds + inherited.total + self.tuner.inherited_seconds,
            "update_seconds": seconds[-1] + inherited.later_sessions,
            "heads": [*self._choice(session).listing],
            "trade_off": [] if scores[-1].inc_acc is None else self._curve(logits, scored.labels),
            "base_session_acc": self.tuner.base_session_acc,
        }
        if job.split == "test":
            shape = self.preprocessing.input_shape(all_scored)
            outcome["flops"] = count_flops(self.model, shape)
            outcome["parameters"] = count_parameters(self.model)
            outcome["validation_metrics"] = self._validation_metrics()
            outcome["class_names"] = self.class_names
        if job.keep_weights:
            if job.recipe().fits_on_features():  # the job that it builds on has the weights
                kept = {}
            beside = {
                **(self._features(all_scored) if kept and job.split == "test" else {}),
                **self.tuner.to_tensors(),
                "base_acc": torch.tensor(scores[-1].base_acc, dtype=torch.float64),
                "seconds": torch.tensor(outcome["train_seconds"]),
            }
            outcome["artifact"] = pack(kept, **beside)
            if kept and job.tests_earlier_session():
                outcome["without_model"] = pack({}, **beside)
        return outcome

    def trained_model(self) -> TrainedModel:
        job, sessions, base = self.job, self.sessions[-1] + 1, self.data.training_images(0)
        recipe = job.recipe()
        if recipe.is_tuned():  # the file names the head that was chosen
            others = (part for part in recipe.techniques if part.taxonomy != "head")
            recipe = recipe.keeping([*others, self._choice(sessions - 1).head])
        card = Card(
            **dict(Method.of(recipe)),
            class_names=tuple(self.class_names[: sum(self.data.task_sizes[:sessions])]),
            sessions=sessions,
            seed=job.seed,
            experiment=job.experiment,
            base_images=len(base),
            stored_shape=base.shape,
            channels=self.preprocessing.channels,
            calibration=self._calibration(),
        )
        return TrainedModel(card, self.model)

    def _calibration(self) -> Calibration | None:
        """Calibrate on the validation images that the last model did not train on, if any."""
        if self.job.experiment.joint_data == "all" and not self.job.recipe().part("fscil"):
            return None
        data = self.tuner.validation if self.job.validates_too() else self.data
        held_out = EvaluationView(data.seen(data.held_out, self.sessions[-1]), self.preprocessing)
        return calibrate(class_scores(self.model, held_out).cpu().numpy(), held_out.host_labels)

    def _protocol(self) -> dict[str, Any]:
        experiment = self.job.experiment
        shared = {"chosen_on": "validation", "epochs": experiment.epochs}
        return shared | {"pretraining": experiment.weights} | asdict(self.trainer.declaration())

    def _validation_metrics(self) -> dict[str, float | None] | None:
        """Score the validation images too, where a validation job would train this model."""
        if not self.job.validates_too():
            return None
        tuning, last = self.tuner.validation, self.sessions[-1]
        if (predictions := self._choice(last).cross_fitted) is None:
            predictions = predict(self.model, EvaluationView(tuning.held_out, self.preprocessing))
        return tuning.metrics([tuning.score(predictions, tuning.held_out.labels, last)])

    def _choice(self, session: int) -> Choice:
        return self.tuner.choices.get(session, Choice())

    def _curve(self, logits: Tensor, labels: Indices) -> list[tuple[float, float]]:
        trade_off = TradeOff(logits, self.data.task_sizes[0])
        points = (
            self.data.score(trade_off.predictions(offset), labels, self.sessions[-1])
            for offset in trade_off.offsets(TRADE_OFF_POINTS)
        )
        return [(round(point.base_acc, 2), round(point.inc_acc or 0, 2)) for point in points]

    @torch.no_grad()
    def _features(self, test: Images) -> dict[str, Tensor]:
        """Extract features for a report's figures, of the same images after every session."""
        sample = test.take(np.arange(0, len(test), -(-len(test) // KEPT_FEATURES)))
        view = EvaluationView(sample, self.preprocessing)
        model = cast(Classifier, unshifted(self.model))
        features = torch.cat([*map(model.features, view)]).half()
        return {"features": features, "feature_labels": torch.tensor(sample.labels)}
