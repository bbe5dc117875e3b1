"""Gives a job its head and its offset: chosen here, or by the validation job that it needs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import safetensors.torch
import torch
from torch import Tensor, nn

from spaces.jobs import HeadTrial, Job
from spaces.settings import Technique
from trainers.data.dataset import Dataset, Images, Indices
from trainers.engine.artifacts import require_artifact, stored_seconds
from trainers.engine.checkpoints import CheckpointedRun
from trainers.runtime.results import HeadScore, JobFailed, Metrics
from trainers.validation.judge import Judge
from trainers.validation.offset import Shifted
from trainers.validation.session_data import SessionData

OWN_HEAD = "own"
Heads = Sequence[Technique | None]  # None is the model's own classifier


@dataclass(frozen=True)
class Choice:
    place: int = 0  # among the heads
    offset: float = 0.0
    head: Technique | None = None
    listing: Sequence[HeadScore] = ()  # the chosen one first
    cross_fitted: Indices | None = None  # predictions for the validation images


class Tuner:
    def __init__(self, job: Job, dataset: Dataset, run: CheckpointedRun) -> None:
        self.job, self.dataset, self.run = job, dataset, run
        self.choices: dict[int, Choice] = {}  # by session
        self.stored: bytes | None = None  # the artifact of the same job, if it has run before
        self.base_session_acc: float | None = None  # of an FSCIL method, on validation
        self.inherited_seconds = 0.0  # of the validation job that chose for this one

    @cached_property
    def validation(self) -> SessionData:
        return SessionData(self.dataset, self.job.experiment, "validation")

    def choose(
        self, session: int, heads: Heads, scores: Callable[[Images], list[Tensor]]
    ) -> Choice:
        """Choose among heads. `scores` gives each one's scores for some images."""
        if not self.job.recipe().is_tuned():
            return Choice(head=heads[0])
        if artifact := self.stored or self._calibration:
            choice = _read_choice(artifact, session, heads)
        else:
            choice = self._judge(session, heads, scores)
        return self.choices.setdefault(session, choice)

    def shifted(self, model: nn.Module, choice: Choice) -> nn.Module:
        if not self.job.recipe().part("balance"):
            return model
        return Shifted(model, self.job.experiment.task_sizes[0], choice.offset).eval()

    def to_tensors(self) -> dict[str, Tensor]:
        """Return the choices for the job's artifact, as rows of session, head and offset."""
        rows = [(session, own.place, own.offset) for session, own in self.choices.items()]
        return {"choices": torch.tensor(rows, dtype=torch.float64)} if rows else {}

    @cached_property
    def _calibration(self) -> bytes | None:
        if not (need := self.job.calibration()):
            return None
        with self.run.paused():
            artifact = require_artifact(self.run.context, need)
        # The jobs of all sessions may need the same one. It counts with the last.
        if need.sessions == self.job.sessions or self.job.reaches_last_session():
            self.inherited_seconds = stored_seconds(artifact)
        return artifact

    def _judge(
        self, session: int, heads: Heads, scores: Callable[[Images], list[Tensor]]
    ) -> Choice:
        job, floor = self.job, base_floor(self.job, self.run, self.base_session_acc)
        has_offset = bool(job.recipe().part("balance"))
        judge = Judge(self.validation, session, job.objective, floor, has_offset)
        fits = [*map(judge.fit, scores(judge.images))]
        order = sorted(
            range(len(fits)), key=lambda n: (not fits[n].keeps_floor, -fits[n].overall.value)
        )
        listing = [
            _listed(heads[n], fits[n].overall.offset, judge.metrics(judge.cross_fitted([fits[n]])))
            for n in order
        ]
        best = order[0]
        return Choice(best, listing[0].offset, heads[best], listing, judge.cross_fitted(fits))


def base_floor(job: Job | HeadTrial, run: CheckpointedRun, own_base: float | None = None) -> float:
    """Return the least base accuracy on validation that the job's limit allows."""
    if not job.base_limit:
        return 0.0
    if own_base is None:
        need = job.base_limit.reference(job.experiment, job.objective)
        with run.paused():
            reference = require_artifact(run.context, need)
        if (stored := safetensors.torch.load(reference).get("base_acc")) is None:
            raise JobFailed(
                "The standard model that --max-base-drop measures from was stored by an older "
                "release, without its accuracy. Give --fresh and a new --name."
            )
        own_base = float(stored)
    return own_base - job.base_limit.points


def _read_choice(artifact: bytes, session: int, heads: Heads) -> Choice:
    """A rehearsal's one choice serves every session, as it has seen no real new class."""
    rows = {int(own): rest for own, *rest in safetensors.torch.load(artifact)["choices"].tolist()}
    place, offset = rows.get(session, rows[max(rows)])
    head = heads[int(place)]
    return Choice(int(place), offset, head, [_listed(head, offset, {})])


def _listed(head: Technique | None, offset: float, metrics: Metrics) -> HeadScore:
    name, params = (head.name, head.to_params()) if head else (OWN_HEAD, {})
    return HeadScore(name, params, offset, metrics)
