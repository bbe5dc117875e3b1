"""What every kind of job works with: its images, its device, its clock and the jobs it needs."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Generic, TypeVar

import safetensors.torch
import torch
from torch import Tensor, nn

from spaces.jobs import AnyJob, CrossValidation, GeneratorJob, Job, Need, weights_of
from spaces.recipe import Recipe
from spaces.stored_recipe import StoredRecipe
from trainers.data.dataset import Dataset, Images
from trainers.data.listing import as_text
from trainers.data.replicates import replicated
from trainers.encoders.frozen import preprocessing_for
from trainers.encoders.views import EvaluationView, Preprocessing
from trainers.engine.artifacts import require_artifact
from trainers.engine.checkpoints import CheckpointedRun
from trainers.engine.hardware import Hardware
from trainers.engine.loop import class_scores
from trainers.engine.memory import explaining_memory
from trainers.model.file import Card
from trainers.runtime.results import JobContext, Result
from trainers.validation.calibration import Calibration
from trainers.validation.name_prior import NamePrior, WithNames
from trainers.validation.session_data import SessionData

J = TypeVar("J", bound=AnyJob)
J_co = TypeVar("J_co", bound=AnyJob, covariant=True)


@dataclass
class Workspace(Generic[J_co]):
    job: J_co
    dataset: Dataset  # in the job's class order, with its shots
    hardware: Hardware
    run: CheckpointedRun
    # The training time of the jobs that it builds on:
    inherited_seconds: float = 0.0  # paid once
    inherited_update_seconds: float = 0.0  # paid again whenever classes are added

    @cached_property
    def data(self) -> SessionData:
        job = self.job
        full_data = job.full_data if isinstance(job, GeneratorJob) else job.recipe().full_data
        return SessionData(self.dataset, job.experiment, job.split, full_data)

    @cached_property
    def preprocessing(self) -> Preprocessing:
        base_images = self.data.training_images(0)
        plain = preprocessing_for(self.job.experiment, base_images, self.hardware, self.run)
        return replace(plain, patches=self.job.reads_patches)

    @cached_property
    def name_prior(self) -> NamePrior | None:
        experiment, base_images = self.job.experiment, self.data.training_images(0)
        if not experiment.name_prior:
            return None
        tensors = safetensors.torch.load(self.artifact(weights_of(experiment)[-1]))
        features = torch.cat(list(EvaluationView(base_images, self.preprocessing)))
        names = list(map(as_text, self.data.class_names))
        return NamePrior.fitted(tensors, names, features, base_images.labels)

    def plus_prior(self, scores: Tensor, images: Images) -> Tensor:
        """Add any prior to these images' scores, which are from a model without it."""
        if not self.name_prior:
            return scores
        prior = self.scores(self.name_prior, images)
        return scores + prior[:, : scores.shape[1]].to(scores.device)

    def with_names(self, model: nn.Module, session: int) -> nn.Module:
        """Return a session's model with the experiment's prior, if it has one."""
        if not self.name_prior:
            return model
        prior = self.name_prior.of_first(sum(self.data.task_sizes[: session + 1]))
        return WithNames(model, prior, self.hardware).eval()

    @property
    def total_seconds(self) -> float:
        return self.run.seconds + self.inherited_seconds + self.inherited_update_seconds

    def artifact(self, need: Need) -> bytes:
        """Return what a needed job built. The clock stops meanwhile, as it may run only now."""
        with self.run.paused():
            return require_artifact(self.run.context, need)

    def scores(self, model: nn.Module, images: Images) -> Tensor:
        return class_scores(model, EvaluationView(images, self.preprocessing))

    def result(self, **fields: Any) -> Result:
        job = self.job
        fields = {"method": job.method, "params": job.params} | fields
        fields.setdefault("train_seconds", self.run.seconds)
        return Result(
            **fields,
            split=job.split,
            validation=None if job.split == "test" else job.experiment.validation,
            hardware=self.hardware.describe(),
        )

    def card(self, recipe: Recipe, sessions: int, calibration: Calibration | None) -> Card:
        """Describe the job's model, after it has learned this many sessions."""
        assert isinstance(self.job, Job | CrossValidation)
        base_images, classes = self.data.training_images(0), sum(self.data.task_sizes[:sessions])
        return Card(
            **dict(StoredRecipe.of(recipe)),
            class_names=tuple(map(as_text, self.dataset.class_names[:classes])),
            sessions=sessions,
            seed=self.job.seed,
            experiment=self.job.experiment,
            base_images=len(base_images),
            stored_shape=base_images.shape,
            channels=self.preprocessing.channels,
            calibration=calibration,
        )


@contextmanager
def working_on(
    job: J, dataset: Dataset, device: str, context: JobContext
) -> Iterator[Workspace[J]]:
    # A plugin may make gradients of its own, which float16's loss scaling would miss.
    hardware = Hardware.choose(device, job.experiment.precision, float16=not job.plugins)
    with explaining_memory(job), hardware.full_float32():
        yield Workspace(
            job, replicated(dataset, job.experiment), hardware, CheckpointedRun(context)
        )
