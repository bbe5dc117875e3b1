"""Gives a job its head and its offset: chosen here, or by the validation job that it needs."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import cast

import safetensors.torch
import torch
from torch import Tensor, nn

from spaces.heads import candidates
from spaces.jobs import HeadTrial, Job
from spaces.settings import Technique
from trainers.data.dataset import Images, Indices
from trainers.encoders.classifier import Classifier
from trainers.engine.artifacts import stored_seconds
from trainers.engine.loop import top_classes
from trainers.heads.head import fitted_head, new_head
from trainers.heads.headed import Headed
from trainers.run.block_reader import read_blocks
from trainers.run.fscil import FscilTraining
from trainers.run.joint import JointTraining
from trainers.run.readout import Readout
from trainers.run.workspace import Workspace
from trainers.runtime.results import HeadScore, Metrics
from trainers.validation.offset import Shifted, unshifted
from trainers.validation.session_data import SessionData
from trainers.validation.tuner import Tuner

OWN_HEAD = "own"  # what results call the model's own classifier


@dataclass(frozen=True)
class HeadChoice:
    place: int = 0  # among the recipe's heads
    offset: float = 0.0
    listing: Sequence[HeadScore] = ()  # the chosen one first
    cross_fitted: Indices | None = None  # predictions for the validation images
    scores: Tensor | None = None  # the chosen head's of those, without the offset


class Tuning:
    def __init__(
        self,
        work: Workspace[Job],
        trainer: FscilTraining | JointTraining,
        stored: bytes | None,
        chosen: HeadScore | None,
    ) -> None:
        """`stored` is the artifact of the same job, if it has run before. `chosen` is its head."""
        self.work, self.trainer, self.stored, self.recipe = work, trainer, stored, work.job.recipe()
        self.heads, self.chosen = candidates(self.recipe.part("head")), chosen
        self.choices: dict[int, HeadChoice] = {}  # by session, if the recipe is tuned
        self.base_session_acc: float | None = None  # of an FSCIL method, on validation
        self.views: list[str] = []  # that a head reads beside the image

    @cached_property
    def validation(self) -> SessionData:
        return SessionData(self.work.dataset, self.work.job.experiment, "validation")

    def measure_base_session(self, method: nn.Module) -> None:
        images = self.work.data.validation_images(0)
        with self.work.run.paused():
            predictions = top_classes(self.work.scores(self.work.with_names(method, 0), images))
        self.base_session_acc = self.work.data.score(predictions, images.labels, 0).base_acc

    def finish(self, model: nn.Module, session: int) -> nn.Module:
        """Return a session's model with the recipe's head and offset, where it has them."""
        if self.chosen:
            self.choices[session] = self._recorded_choice(self.chosen)
        elif self.recipe.is_tuned() and self._earlier_choices:
            self.choices[session] = self._read_choice(self._earlier_choices, session)
        has_offset = session > 0 and bool(self.recipe.part("balance"))
        must_choose = has_offset or len(self.heads) > 1 or self._leaves_shots_out(session)
        must_choose = must_choose and session not in self.choices
        if self.recipe.fits_on_features():
            model = self._with_head(cast(Classifier, model), session, must_choose)
        elif must_choose:
            method = cast(FscilTraining, self.trainer)
            scores = method.validation_scores(self.validation, session)
            images = self.validation.validation_images(session)
            self._choose(session, [self.work.plus_prior(scores, images)])
        model = self.work.with_names(model, session)
        if not has_offset:
            return model
        base_classes = self.work.job.experiment.task_sizes[0]
        return Shifted(model, base_classes, self.choice(session).offset).eval()

    @torch.no_grad()
    def scores(self, model: nn.Module, images: Images) -> Tensor:
        """Score images with a finished model, from their kept blocks if its network is shared."""
        headed = unshifted(model)
        if not (self.recipe.shared.base_only and isinstance(headed, Headed)):
            return self.work.scores(model, images)
        joint = cast(JointTraining, self.trainer)
        scores = headed.score(*read_blocks(joint, headed.model, headed.pooling, images))
        scores = self.work.plus_prior(scores, images)
        return model.shift(scores) if isinstance(model, Shifted) else scores

    def choice(self, session: int) -> HeadChoice:
        return self.choices.get(session, HeadChoice())

    def head(self, session: int) -> Technique | None:
        return self.heads[self.choice(session).place]

    def to_tensors(self) -> dict[str, Tensor]:
        """Return the choices for the job's artifact, as rows of session, head and offset."""
        rows = [(session, choice.place, choice.offset) for session, choice in self.choices.items()]
        return {"choices": torch.tensor(rows, dtype=torch.float64)} if rows else {}

    def _leaves_shots_out(self, session: int) -> bool:
        """Return whether the job reports scores of the shots, which its own model has seen."""
        job = self.work.job
        is_reported = job.split == "validation" or (job.validates_too() and not self.stored)
        return job.experiment.validation == "shots" and session > 0 and is_reported

    def _with_head(self, model: Classifier, session: int, must_choose: bool) -> nn.Module:
        joint = cast(JointTraining, self.trainer)
        if must_choose:
            readout = Readout(joint, session, model, self.heads, self.validation)
            scores, fitted = zip(*map(readout.validate, self.heads), strict=True)
            head = fitted[self._choose(session, scores).place]
        elif settings := self.head(session):
            readout = Readout(joint, session, model, [settings])
            head = fitted_head(settings, readout.features(settings))
        else:
            head = new_head(None, base_classes=0)
        if not (head.settings or self.recipe.part("balance") or joint.is_base_only):
            return model  # as a model file without a head or an offset is read
        logit_scale = joint.objective(session).logit_scale
        headed = Headed(model, logit_scale, head, self.work.preprocessing.flip).eval()
        self.views = headed.pooling.describe()
        return headed

    def _choose(self, session: int, scores: Sequence[Tensor]) -> HeadChoice:
        """Choose among the heads, from each one's scores of the validation images."""
        if session == 0:  # without new classes, accuracy is the only objective
            labels = self.validation.validation_images(0).labels
            right = [(top_classes(of_head) == labels).sum() for of_head in scores]
            return self.choices.setdefault(0, HeadChoice(right.index(max(right))))
        tuner = new_tuner(self.work, self.validation, session, self.base_session_acc)
        sweeps = list(map(tuner.sweep, scores))
        order = sorted(
            range(len(sweeps)), key=lambda n: (not sweeps[n].keeps_floor, -sweeps[n].overall.value)
        )
        listing = [
            self._listed(n, sweeps[n].overall.offset, tuner.fair_metrics(sweeps[n])) for n in order
        ]
        best, predictions = order[0], tuner.cross_fitted(sweeps)
        choice = HeadChoice(best, listing[0].offset, listing, predictions, scores[best])
        return self.choices.setdefault(session, choice)

    @cached_property
    def _earlier_choices(self) -> bytes | None:
        """Return the artifact that holds the choices, unless they are to be made here."""
        job, need = self.work.job, self.work.job.calibration()
        if self.stored or not need:
            return self.stored
        artifact = self.work.artifact(need)
        # The jobs of all sessions may need the same one. It counts with the last.
        if need.sessions == job.sessions or job.reaches_last_session():
            self.work.inherited_seconds += stored_seconds(artifact)
        return artifact

    def _read_choice(self, artifact: bytes, session: int) -> HeadChoice:
        table = safetensors.torch.load(artifact)["choices"].tolist()
        rows = {int(number): (int(place), offset) for number, place, offset in table}
        # A rehearsal's one choice serves every session, as it has seen no real new class.
        place, offset = rows.get(session, rows[max(rows)])
        return HeadChoice(place, offset, [self._listed(place, offset, {})])

    def _recorded_choice(self, chosen: HeadScore) -> HeadChoice:
        """Find the head that a result names. Settings that came after it are not in the record."""
        listed = (self._listed(place, chosen.offset, {}) for place in range(len(self.heads)))
        return next(
            HeadChoice(place, head.offset, [head])
            for place, head in enumerate(listed)
            if head.head == chosen.head and head.params.items() >= chosen.params.items()
        )

    def _listed(self, place: int, offset: float, metrics: Metrics) -> HeadScore:
        head = self.heads[place]
        name, params = (head.name, head.to_params()) if head else (OWN_HEAD, {})
        return HeadScore(name, params, offset, metrics)


def new_tuner(
    work: Workspace[Job | HeadTrial],
    data: SessionData,
    session: int,
    base_acc: float | None = None,
    earlier: Sequence[int] = (),
) -> Tuner:
    """Return a job's tuner. Its limit counts from `base_acc`, or else from standard training's."""
    job, floor = work.job, 0.0
    if job.base_limit:
        if base_acc is None:
            reference = work.artifact(job.base_limit.reference(job.experiment, job.objective))
            base_acc = float(safetensors.torch.load(reference)["base_acc"])
        floor = base_acc - job.base_limit.points
    return Tuner(data, session, job.objective, floor, bool(job.recipe().part("balance")), earlier)
