"""One job, one function: `run_job` turns any job into its result."""

from collections.abc import Callable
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
    StageJob,
    WeightsJob,
    is_training,
)
from spaces.resampling import DeepSmoteSettings
from trainers.data.cached_weights import cached_weights
from trainers.data.dataset import Dataset
from trainers.engine.artifacts import pack
from trainers.engine.hardware import release_memory
from trainers.model.file import TrainedModel
from trainers.run.block_reader import KEPT_BLOCKS
from trainers.run.fit import cross_validate, finetune
from trainers.run.fscil import FscilTraining
from trainers.run.head_trial import READOUTS, try_head
from trainers.run.scoring import Scoring
from trainers.run.workspace import Workspace, working_on
from trainers.runtime.results import HeadScore, JobContext, Progress, Result
from trainers.samplers.deepsmote import GeneratorTraining


def run_job(job: AnyJob, dataset: Dataset, device: str, context: JobContext) -> Result:
    with working_on(job, dataset, device, context) as work:
        if READOUTS in context.memo and not isinstance(job, HeadTrial):
            del context.memo[READOUTS]  # they hold every finalist's models
            release_memory(device)
        if is_training(job):
            context.memo.pop(KEPT_BLOCKS, None)
        return RUNNERS[type(job)](work)


def train_model(
    job: Job,
    dataset: Dataset,
    device: str,
    context: JobContext,
    stored: bytes | None = None,
    chosen: HeadScore | None = None,
) -> tuple[Result, TrainedModel]:
    """Run a job, and return its model too.

    If it has run before, `stored` is its artifact, and `chosen` the head and offset of its result.
    """
    with working_on(job, dataset, device, context) as work:
        scoring = Scoring(work, stored, chosen)
        return scoring.run(), scoring.trained_model()


def _fit_generator(work: Workspace[GeneratorJob]) -> Result:
    job, (session,) = work.job, work.data.sessions(work.job.session)
    settings, images = DeepSmoteSettings.from_params(job.params), work.data.training_images(session)
    training = GeneratorTraining(settings, images, job.experiment, job.seed, work.hardware.device)
    work.run.train(training)
    seconds = torch.tensor(work.run.seconds)
    return work.result(artifact=pack({"generator": training.model}, seconds=seconds))


RUNNERS: dict[type[AnyJob], Callable[[Workspace[Any]], Result]] = {
    Job: lambda work: Scoring(work).run(),
    StageJob: lambda work: work.result(artifact=FscilTraining(work).pretrain()),
    GeneratorJob: _fit_generator,
    HeadTrial: try_head,
    FinetuneJob: finetune,
    CrossValidation: cross_validate,
}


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
        key = f"artifact of {need.model_dump_json()}"
        if key not in self.memo:
            self.memo[key] = self.stored(need) or self.run(need).artifact
        artifact: bytes | None = self.memo[key]
        return artifact
