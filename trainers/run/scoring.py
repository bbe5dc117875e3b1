"""Train a job's sessions, by joint training or an FSCIL method, and score each as it ends."""

import re
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from spaces.jobs import Job
from trainers.data.dataset import Images, Indices, shared_groups
from trainers.data.listing import as_text
from trainers.data.splits import labels_per_class, shots_by_class
from trainers.encoders.classifier import Classifier
from trainers.encoders.views import EvaluationView
from trainers.engine.artifacts import pack
from trainers.engine.loop import top_classes
from trainers.model.costs import count_flops, count_parameters
from trainers.model.file import TrainedModel
from trainers.run.fscil import FscilTraining
from trainers.run.joint import JointTraining
from trainers.run.tuning import Tuning
from trainers.run.workspace import Workspace
from trainers.runtime.results import HeadScore, Metrics, Result
from trainers.validation.calibration import Calibration, calibrate
from trainers.validation.metrics import marks_of
from trainers.validation.offset import TradeOff, unshifted

KEPT_FEATURES = 5000  # test images
TRADE_OFF_POINTS = 31


class Scoring:
    def __init__(
        self, work: Workspace[Job], stored: bytes | None = None, chosen: HeadScore | None = None
    ) -> None:
        """`stored` is the artifact of the same job. With it, nothing is trained again."""
        self.work, self.job, self.data, self.stored = work, work.job, work.data, stored
        self.recipe = work.job.recipe()
        self.trainer = FscilTraining(work) if self.recipe.part("fscil") else JointTraining(work)
        self.tuning = Tuning(work, self.trainer, stored, chosen)
        self.sessions = work.data.sessions(work.job.sessions)
        self.last = self.sessions[-1]

    def run(self) -> Result:
        """Train and score. `self.model` is then the last session's model."""
        work, job, data, tuning = self.work, self.job, self.data, self.tuning
        # Read first, so that a broken test folder does not cost a training.
        all_scored = work.dataset.read_test() if job.split == "test" else data.held_out
        scores, marks, began = [], [], 0.0
        kept: dict[str, nn.Module] = {}
        for session, trained in self.trainer.models(self.stored):
            if session == 0 and self.recipe.part("fscil"):
                tuning.measure_base_session(trained)
            if session in self.sessions:
                self.model = tuning.finish(trained, session)
                update_seconds = work.run.seconds - began
                scored = data.seen(all_scored, session)
                with work.run.paused():  # scoring is no training
                    logits, predictions = self._predict(scored, session)
                scores.append(data.score(predictions, scored.labels, session))
                marks.append(marks_of(predictions, scored.labels))
                # A model that grows from session to session is kept once.
                kept = {name: model for name, model in kept.items() if model is not trained}
                kept[f"session{session}"] = trained
            began = work.run.seconds

        train_seconds = work.total_seconds
        return work.result(
            metrics=data.metrics(scores),
            scored_on=all_scored.fingerprint(),
            sessions=scores,
            labels=scored.labels.tolist(),
            predictions=predictions.tolist(),
            groups=shared_groups(scored.groups),
            earlier_marks=marks[:-1],
            protocol=self._protocol(),
            train_seconds=train_seconds,
            update_seconds=update_seconds + work.inherited_update_seconds,
            heads=list(tuning.choice(self.last).listing),
            trade_off=[] if scores[-1].inc_acc is None else self._curve(logits, scored.labels),
            base_session_acc=tuning.base_session_acc,
            **self._of_test_job(all_scored),
            **self._artifacts(kept, all_scored, scores[-1].base_acc, train_seconds),
        )

    def trained_model(self) -> TrainedModel:
        others = (part for part in self.recipe.techniques if part.taxonomy != "head")
        recipe = self.recipe.keeping([*others, self.tuning.head(self.last)])  # the chosen head
        return TrainedModel(self.work.card(recipe, self.last + 1, self._calibration()), self.model)

    def _predict(self, images: Images, session: int) -> tuple[Tensor, Indices]:
        """Return scores and predictions. Of images that made a choice, they are cross-fitted."""
        choice = self.tuning.choice(session)
        if self.job.split == "validation" and choice.cross_fitted is not None:
            return cast(Tensor, choice.scores), choice.cross_fitted
        scores = self.tuning.scores(self.model, images)
        return scores, top_classes(scores)

    def _of_test_job(self, test: Images) -> dict[str, Any]:
        """Return the fields of the result that only a test job has."""
        if self.job.split != "test":
            return {}
        return {
            "flops": count_flops(self.model, self.work.preprocessing.input_shape(test)),
            "parameters": count_parameters(self.model),
            "validation_metrics": self._validation_metrics(),
            "class_names": list(map(as_text, self.work.dataset.class_names)),
            "shots": self._shots() if self.job.reaches_last_session() else None,
        }

    def _shots(self) -> list[list[str]]:
        """Name each shot by its folder and file. The rest of its path is this machine's."""
        return [
            [as_text(re.sub("/.*/(?=.*/)", "", shots.name(n))) for n in range(len(shots))]
            for shots in shots_by_class(self.work.dataset)
        ]

    def _artifacts(
        self, models: dict[str, nn.Module], scored: Images, base_acc: float, seconds: float
    ) -> dict[str, bytes]:
        """Return the fields of the result that hold tensors."""
        if not self.job.keep_weights:
            return {}
        beside = self.tuning.to_tensors() | {"seconds": torch.tensor(seconds)}
        beside["base_acc"] = torch.tensor(base_acc, dtype=torch.float64)
        if self.recipe.fits_on_features():  # the job that it builds on has the weights
            return {"artifact": pack({}, **beside)}
        if self.job.split == "test":
            beside |= self._features(scored)
        artifacts = {"artifact": pack(models, **beside)}
        if self.job.tests_earlier_session():
            artifacts["without_model"] = pack({}, **beside)
        return artifacts

    def _calibration(self) -> Calibration | None:
        """Calibrate on the validation images that the last model did not train on, if any."""
        if self.job.experiment.joint_data == "all" and not self.recipe.part("fscil"):
            return None
        has_spares = self.job.validates_too() and self.job.experiment.validation == "spare"
        images = (self.tuning.validation if has_spares else self.data).validation_images(self.last)
        return calibrate(self.tuning.scores(self.model, images).cpu().numpy(), images.labels)

    def _protocol(self) -> dict[str, Any]:
        experiment, declared = self.job.experiment, self.trainer.declaration()
        declared["views"] = "; ".join(filter(None, [declared["views"], *self.tuning.views])) or None
        shared = {"chosen_on": "validation", "epochs": experiment.epochs, "flip": experiment.flip}
        shared["labels_per_class"] = labels_per_class(
            self.work.dataset, experiment.validation, self.recipe.full_data
        )
        shared |= {"name_prior": True} if experiment.name_prior else {}
        return shared | {"pretraining": experiment.weights} | declared

    def _validation_metrics(self) -> Metrics | None:
        """Score the validation images too, where a validation job would train this model."""
        if not self.job.validates_too():
            return None
        data, predictions = self.tuning.validation, self.tuning.choice(self.last).cross_fitted
        if predictions is None:
            predictions = top_classes(self.work.scores(self.model, data.held_out))
        return data.session_metrics(predictions, data.held_out.labels, self.last)

    def _curve(self, logits: Tensor, labels: Indices) -> list[tuple[float, float]]:
        trade_off = TradeOff(logits, self.data.task_sizes[0])
        points = (
            self.data.score(trade_off.predictions(offset), labels, self.last)
            for offset in trade_off.offsets(TRADE_OFF_POINTS)
        )
        return [(round(point.base_acc, 2), round(point.inc_acc or 0, 2)) for point in points]

    @torch.no_grad()
    def _features(self, test: Images) -> dict[str, Tensor]:
        """Extract features for a report's figures, of the same images after every session."""
        sample = test.take(np.arange(0, len(test), -(-len(test) // KEPT_FEATURES)))
        view = EvaluationView(sample, self.work.preprocessing)
        model = cast(Classifier, unshifted(self.model))
        features = torch.cat(list(map(model.features, view))).half()
        return {"features": features, "feature_labels": torch.tensor(sample.labels)}
