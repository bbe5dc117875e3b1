"""One job, one function: `run_job` turns any job into its result."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any

import torch

from spaces.jobs import AnyJob, GeneratorJob, HeadTrial, Job, Need, StageJob, WeightsJob
from spaces.resampling import DeepSmoteSettings
from trainers.data.cache import cached_weights
from trainers.data.dataset import Dataset
from trainers.engine.artifacts import pack
from trainers.engine.checkpoints import CheckpointedRun
from trainers.engine.hardware import Hardware
from trainers.evaluation.scoring import Scoring
from trainers.fscil.protocol import FscilTraining
from trainers.heads import HeadFitting, Readout
from trainers.imbalance.deepsmote import GeneratorTraining
from trainers.joint import JointTraining
from trainers.model_file import TrainedModel
from trainers.protocol import SessionData
from trainers.results import JobContext, JobFailed, Progress, Result
from trainers.trainer import Trainer

# By the taxonomy of a recipe's part. Any other recipe is trained jointly.
TRAINERS: dict[str, Callable[[Job, SessionData, Hardware, CheckpointedRun], Trainer]] = {
    "fscil": FscilTraining,
    "head": HeadFitting,
}


def run_job(job: AnyJob, dataset: Dataset, device: str, context: JobContext) -> Result:
    runner = _JobRunner(job, dataset, Hardware.choose(device, job.experiment.precision), context)
    match job:
        case Job():
            return runner.result(**runner.scoring(job).outcome())
        case GeneratorJob():
            return runner.fit_generator(job)
        case StageJob():
            return runner.pretrain(job)
        case HeadTrial():
            return runner.try_head(job)


def train_model(
    job: Job, dataset: Dataset, device: str, context: JobContext, stored: bytes | None = None
) -> tuple[Result, TrainedModel]:
    """The result and the model itself. `stored` is the job's artifact, if it has run before."""
    runner = _JobRunner(job, dataset, Hardware.choose(device, job.experiment.precision), context)
    scoring = runner.scoring(job)
    return runner.result(**scoring.outcome(stored)), scoring.trained_model()


@dataclass
class LocalContext:
    """Runs a job in this process, and each of its needs when it asks for one."""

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
        return self.stored(need) or self.run(need).artifact


class _JobRunner:
    def __init__(
        self, job: AnyJob, dataset: Dataset, hardware: Hardware, context: JobContext
    ) -> None:
        self.job, self.dataset, self.hardware, self.context = job, dataset, hardware, context
        full_data = job.full_data if isinstance(job, GeneratorJob) else job.recipe().full_data
        self.data = SessionData(dataset, job.experiment, job.split, full_data)
        self.run = CheckpointedRun(context)

    def scoring(self, job: Job) -> Scoring:
        kinds = (TRAINERS.get(part.taxonomy) for part in job.recipe().techniques)
        trainer = next(filter(None, kinds), JointTraining)(job, self.data, self.hardware, self.run)
        return Scoring(job, self.dataset, self.data, trainer, self.run)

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

    def try_head(self, trial: HeadTrial) -> Result:
        (head,), (session,) = trial.recipe().techniques, self.data.sessions("last")
        results = []
        for finalist in trial.finalists:
            readouts = [self._readout(model, session) for model in trial.models(finalist)]
            if not all(readouts):  # a finalist that diverged on one seed is out
                continue
            labels = self.data.held_out.labels
            scores = [self.data.score(r.predict(head), labels, session) for r in readouts if r]
            runs = [self.data.metrics([seed_scores]) for seed_scores in scores]
            means = {name: fmean(run[name] or 0 for run in runs) for name in runs[0]}
            body = finalist.recipe()
            results.append((means, body.keeping([*body.techniques, head])))
        if not results:
            raise JobFailed("No finalist trained on all of its seeds.")
        means, recipe = max(results, key=lambda result: result[0][trial.objective])
        return self.result(method=recipe.method, params=recipe.to_params(), metrics=means)

    def _readout(self, model: Job, session: int) -> Readout | None:
        key = model.model_dump_json()
        if key not in self.context.memo and (weights := self.context.artifact(model)):
            joint = JointTraining(model, self.data, self.hardware, self.run)
            self.context.memo[key] = Readout.of(joint, weights, session, self.data.held_out)
        return self.context.memo.get(key)  # a failure is not kept, since `retry` may mend it

    def result(self, **outcome: Any) -> Result:
        job = self.job
        usual: dict[str, Any] = {
            "method": job.method,
            "params": job.params,
            "train_seconds": self.run.seconds,
        }
        outcome = usual | outcome
        return Result(
            **outcome,
            split=job.split,
            validation=None if job.split == "test" else job.experiment.validation,
            hardware=self.hardware.describe(),
        )
