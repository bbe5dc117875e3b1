"""One job, one function: `run_job` turns any job into its result."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from spaces.jobs import (
    AnyJob,
    CrossValidation,
    FinetuneJob,
    GeneratorJob,
    HeadTrial,
    Job,
    Need,
    SessionJob,
    StageJob,
    WeightsJob,
)
from spaces.resampling import DeepSmoteSettings
from trainers.data.cache import cached_weights
from trainers.data.dataset import Dataset
from trainers.engine.artifacts import pack
from trainers.engine.checkpoints import CheckpointedRun
from trainers.engine.hardware import Hardware, release_memory
from trainers.engine.memory import explaining_memory
from trainers.model.file import TrainedModel
from trainers.run.fit import OneTask, cross_validate, finetune
from trainers.run.fscil import FscilSessions, FscilTraining
from trainers.run.head_fitting import HeadFitting
from trainers.run.head_trial import READOUTS, try_head
from trainers.run.joint import JointTraining
from trainers.run.scoring import Scoring
from trainers.run.trainer import Trainer
from trainers.runtime.results import JobContext, Progress, Result
from trainers.samplers.deepsmote import GeneratorTraining
from trainers.validation.session_data import SessionData
from trainers.validation.tuner import Tuner


def run_job(job: AnyJob, dataset: Dataset, device: str, context: JobContext) -> Result:
    with _running(job, device) as hardware:
        return _run_on(job, dataset, hardware, context)


@contextmanager
def _running(job: AnyJob, device: str) -> Iterator[Hardware]:
    # A plugin may make gradients of its own, which float16's loss scaling would miss.
    hardware = Hardware.choose(device, job.experiment.precision, float16=not job.plugins)
    with explaining_memory(job), hardware.full_float32():
        yield hardware


def _run_on(job: AnyJob, dataset: Dataset, hardware: Hardware, context: JobContext) -> Result:
    if READOUTS in context.memo and not isinstance(job, HeadTrial):
        del context.memo[READOUTS]  # they hold every finalist's models
        release_memory(str(hardware.device))
    if isinstance(job, FinetuneJob | CrossValidation):
        task = OneTask(job.experiment, dataset, hardware, CheckpointedRun(context))
        outcome = finetune(job, task) if isinstance(job, FinetuneJob) else cross_validate(job, task)
        return _result(job, hardware, task.run, outcome)
    runner = _JobRunner(job, dataset, hardware, context)
    match job:
        case Job():
            return runner.result(**runner.scoring(job).outcome())
        case GeneratorJob():
            return runner.fit_generator(job)
        case StageJob():
            return runner.pretrain(job)
        case HeadTrial():
            return runner.result(**try_head(job, runner.data, runner.hardware, runner.run))


def train_model(
    job: Job, dataset: Dataset, device: str, context: JobContext, stored: bytes | None = None
) -> tuple[Result, TrainedModel]:
    """The result and the model itself. `stored` is the job's artifact, if it has run before."""
    with _running(job, device) as hardware:
        scoring = (runner := _JobRunner(job, dataset, hardware, context)).scoring(job)
        return runner.result(**scoring.outcome(stored)), scoring.trained_model()


@dataclass
class LocalContext:
    """Runs a job in this process, and each of its needs once, when it asks for it."""

    dataset: Dataset
    device: str
    report: Callable[[AnyJob | None, Progress], None] = lambda job, progress: None
    memo: dict[str, Any] = field(default_factory=dict)
    job: AnyJob | None = None
    checkpoint: bytes | None = None
    stored: Callable[[Need], bytes | None] = lambda need: None  # what need not run again

    def run(self, job: AnyJob) -> Result:
        return run_job(job, self.dataset, self.device, replace(self, job=job, checkpoint=None))

    def epoch_done(self, progress: Progress, checkpoint: Callable[[], bytes]) -> None:
        self.report(self.job, progress)

    def artifact(self, need: Need) -> bytes | None:
        if isinstance(need, WeightsJob):
            return self.stored(need) or cached_weights(need.fingerprint).read_bytes()
        if (key := f"artifact of {need.model_dump_json()}") not in self.memo:
            self.memo[key] = self.stored(need) or self.run(need).artifact
        artifact: bytes | None = self.memo[key]
        return artifact


class _JobRunner:
    def __init__(
        self, job: SessionJob, dataset: Dataset, hardware: Hardware, context: JobContext
    ) -> None:
        self.job, self.dataset, self.hardware, self.context = job, dataset, hardware, context
        full_data = job.full_data if isinstance(job, GeneratorJob) else job.recipe().full_data
        self.data = SessionData(dataset, job.experiment, job.split, full_data)
        self.run = CheckpointedRun(context)

    def scoring(self, job: Job) -> Scoring:
        tuner = Tuner(job, self.dataset, self.run)
        return Scoring(job, self.dataset, self.data, self._trainer(job, tuner), tuner)

    def _trainer(self, job: Job, tuner: Tuner) -> Trainer:
        if job.recipe().part("fscil"):
            return FscilSessions(job, self.data, self.hardware, self.run, tuner)
        if job.recipe().fits_on_features():
            return HeadFitting(job, self.data, self.hardware, self.run, tuner)
        return JointTraining(job, self.data, self.hardware, self.run)

    def pretrain(self, job: StageJob) -> Result:
        training = FscilTraining(job, self.data, self.hardware, self.run)
        return self.result(artifact=training.pretrain())

    def fit_generator(self, job: GeneratorJob) -> Result:
        (session,) = self.data.sessions(job.session)
        training = GeneratorTraining(
            DeepSmoteSettings.from_params(job.params),
            self.data.training_images(session),
            job.experiment,
            job.seed,
            self.hardware.device,
        )
        self.run.train(training)
        return self.result(
            artifact=pack({"generator": training.model}, seconds=torch.tensor(self.run.seconds))
        )

    def result(self, **outcome: Any) -> Result:
        return _result(self.job, self.hardware, self.run, outcome)


def _result(
    job: AnyJob, hardware: Hardware, run: CheckpointedRun, outcome: dict[str, Any]
) -> Result:
    usual: dict[str, Any] = {
        "method": job.method,
        "params": job.params,
        "train_seconds": run.seconds,
    }
    return Result(
        **usual | outcome,
        split=job.split,
        validation=None if job.split == "test" else job.experiment.validation,
        hardware=hardware.describe(),
    )
