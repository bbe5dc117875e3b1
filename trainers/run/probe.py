"""Estimate what jobs cost on a device by timing a few of their steps."""

import math
import time
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, count, islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from spaces.experiment import Sessions
from spaces.heads import candidates
from spaces.jobs import (
    AnyJob,
    CrossValidation,
    FinetuneJob,
    GeneratorJob,
    HeadTrial,
    Job,
    StageJob,
    is_training,
)
from spaces.recipe import Recipe
from spaces.resampling import DeepSmoteSettings
from spaces.shared import SharedSettings
from spaces.stored_recipe import StoredRecipe
from trainers.data.dataset import Dataset, Images
from trainers.data.replicates import replicated
from trainers.encoders.backbones import LEAST_SIDE
from trainers.encoders.features import FeatureCache, Features
from trainers.encoders.pooling import Pooling
from trainers.encoders.shortcuts import image_scale
from trainers.engine.checkpoints import CheckpointedRun
from trainers.engine.hardware import Hardware
from trainers.run.costs import (
    FINETUNE_COST,
    FIRST_STAGE_BACKWARD,
    HEAD_OVERHEAD,
    LATER_COSTS,
    STAGE_COSTS,
)
from trainers.run.job import LocalContext
from trainers.run.joint import CURVE_POINTS, JointTraining, new_training
from trainers.run.workspace import Workspace
from trainers.samplers import deepsmote
from trainers.validation.calibration import log_loss

WARM_UP_STEPS = 2
PROBE_SECONDS = 1.5
BRIEF_SHARE = 0.15  # of that, for plain arithmetic
MATRIX_SIDE = 512
STEP_SECONDS, LEAST_BATCH = 0.5, 8  # of a fine-tuning that is timed


class Probe:
    """Says what any job takes. It times each resampler and optimizer once, but no loss."""

    def __init__(self, dataset: Dataset, standard: Job | CrossValidation, device: str) -> None:
        """`standard` is a search's standard training, or a fit's trial on a frozen backbone."""
        # A step costs the same at any budget, and a frozen backbone's would give none to time.
        experiment = standard.experiment.at_budget(max(1, standard.experiment.epochs))
        self.standard = standard.model_copy(update={"experiment": experiment})
        self.dataset, self.hardware = dataset, Hardware.choose(device, experiment.precision)
        self.run = CheckpointedRun(LocalContext(dataset, device))
        work = self._workspace(self.standard)
        (self.session,) = work.data.sessions("last")
        self.images = work.data.training_images(self.session)
        self.caches = features.caches if (features := work.preprocessing.features) else []
        self.image_seconds: dict[str, float] = {}  # by the key of a cache
        self.step_seconds: dict[str, float] = {}
        self.counted: dict[tuple[str, str], set[int]] = {}  # rows paid for, by cache and store

    def seconds(self, job: AnyJob) -> float:
        """Return the cost of a search's job, given the jobs that were asked about before it."""
        features = sum(self.feature_seconds(job).values())
        return features + self._training_seconds(job) + self._scoring_seconds(job)

    def feature_seconds(self, job: AnyJob) -> dict[str, float]:
        """Return the time for the frozen features that a job lacks, by the key of their cache."""
        caches = self.caches if job.experiment.is_frozen else []
        counts = [(cache, self._count_uncached(job, cache)) for cache in caches]
        return {cache.key: n * self._seconds_per_image(cache) for cache, n in counts if n}

    @property
    def seconds_per_image(self) -> float:
        """Time the frozen encoder."""
        return sum(map(self._seconds_per_image, self.caches))

    def seconds_per_trained_image(self, job: FinetuneJob) -> float:
        """Time a fine-tuning. Where images are dear, a small batch costs as much for each one."""
        brief = round(STEP_SECONDS / (FINETUNE_COST * self.seconds_per_image))
        batch = min(job.recipe().shared.batch_size, max(LEAST_BATCH, brief), len(self.images))
        job = job.model_copy(update={"params": job.params | {"batch_size": batch}})
        _, training = new_training(self._workspace(job), job.recipe(), self.images)
        whole_batches = (islice(training.steps(0), len(self.images) // batch) for _ in count())
        return _time(chain.from_iterable(whole_batches)) / batch

    def seconds_per_flop(self) -> float:
        matrix = torch.ones(MATRIX_SIDE, MATRIX_SIDE, device=self.hardware.device)
        products = ((matrix @ matrix)[0, 0] for _ in count())
        return _time(products, BRIEF_SHARE) / (2 * MATRIX_SIDE**3)

    def seconds_per_score(self) -> float:
        scores, labels = np.eye(MATRIX_SIDE, dtype=np.float32), np.arange(MATRIX_SIDE)
        losses = (torch.tensor(log_loss(scores, labels)) for _ in count())
        return _time(losses, BRIEF_SHARE) / scores.size

    def _workspace(self, job: AnyJob) -> Workspace[Any]:
        return Workspace(job, replicated(self.dataset, job.experiment), self.hardware, self.run)

    def _seconds_per_image(self, cache: FeatureCache) -> float:
        if cache.key not in self.image_seconds:
            batch = self.images.take(np.arange(cache.timing_batch) % len(self.images))
            seconds = _time(torch.tensor(cache.extract(batch).sum()) for _ in count())
            self.image_seconds[cache.key] = seconds / len(batch)
        return self.image_seconds[cache.key]

    def _count_uncached(self, job: AnyJob, cache: FeatureCache) -> int:
        """Count the job's images whose frozen features are neither cached nor counted before."""
        data, uncached = self._workspace(job).data, 0
        read = [data.training_images(*data.sessions("last")), data.held_out]
        for images in [*read, self.dataset.read_test()] if job.split == "test" else read:
            counted = self.counted.setdefault((cache.key, images.store.fingerprint), set())
            new = set(cache.missing(images).tolist()) - counted
            uncached += len(new)
            counted |= new
        return uncached

    def _training_seconds(self, job: AnyJob) -> float:
        if isinstance(job, GeneratorJob):
            return self._generator_seconds(job)
        if not is_training(job):
            return 0.0
        recipe, data = job.recipe(), self._workspace(job).data
        epochs = self._whole_epochs(recipe.shared, job.experiment.epochs)
        if isinstance(job, Job) and not recipe.part("fscil"):
            sessions = map(data.training_images, data.sessions(job.sessions))
            return epochs * sum(self._epoch_seconds(recipe, images) for images in sessions)
        plain = epochs * self._epoch_seconds(self.standard.recipe(), data.training_images(0))
        if isinstance(job, StageJob):
            return STAGE_COSTS.get(job.method, 1) * plain
        return LATER_COSTS.get(job.method, 0) * plain

    def _whole_epochs(self, shared: SharedSettings, epochs: int) -> float:
        """Return how many epochs without any shortcut cost as much as these."""
        least = LEAST_SIDE / (self.standard.experiment.crop_side or min(self.images.shape))
        scales = (min(1, max(least, image_scale(shared, n, epochs))) for n in range(epochs))
        return sum(scale**2 for scale in scales) - FIRST_STAGE_BACKWARD * shared.freezing * epochs

    def _scoring_seconds(self, job: AnyJob) -> float:
        """Cost the passes through the network for learning curves, heads and scores."""
        if isinstance(job, HeadTrial):
            models = len(job.finalists) * len(job.seeds)
            return models * self._passing_seconds(job, "last", curve_points=0)
        if not isinstance(job, Job):
            return 0.0
        has_curve = job.split == "validation" and is_training(job)
        points = min(CURVE_POINTS, job.experiment.epochs) if has_curve else 0
        return self._passing_seconds(job, job.sessions, points)

    def _passing_seconds(
        self, job: Job | HeadTrial, sessions: Sessions | int, curve_points: int
    ) -> float:
        data = self._workspace(job).data
        scored = self.dataset.read_test() if job.split == "test" else data.held_out
        heads = candidates(job.recipe().part("head"))
        passes = Pooling.of_views(heads, job.experiment.flip).passes
        images = curve_points * len(scored)
        for session in data.sessions(sessions):
            images += passes * len(data.seen(scored, session))
            images += 0 if is_training(job) else passes * len(data.training_images(session))
        if job.recipe().part("fscil"):  # its class means read each image once
            images += len(self.images)
        epoch = self._epoch_seconds(self.standard.recipe(), self.images)
        choosing = len(heads) if job.split == "validation" and job.recipe().is_tuned() else 0
        return images / len(self.images) * epoch / FINETUNE_COST + choosing * HEAD_OVERHEAD

    def _epoch_seconds(self, recipe: Recipe, images: Images) -> float:
        counts, resampling = np.bincount(images.labels), recipe.part("resampling")
        if isinstance(resampling, DeepSmoteSettings):
            counts, resampling = counts.clip(min=round(resampling.fill * counts.max())), None
        timed = self.standard.recipe().keeping([resampling, recipe.part("optimizer")])
        timed = timed.with_settings(resizing=0.0, freezing=0.0)
        if timed.method not in self.step_seconds:
            work = self._workspace(self.standard.model_copy(update=dict(StoredRecipe.of(timed))))
            if features := work.preprocessing.features:
                ones = replace(features, caches=[_Ones(**vars(cache)) for cache in self.caches])
                work.preprocessing = replace(work.preprocessing, features=ones)
            _, training = JointTraining(work).set_up(self.session)
            epoch = training.epochs // 2  # CMO leaves the first ones unmixed
            self.step_seconds[timed.method] = _time(
                chain.from_iterable(training.steps(epoch) for _ in count())
            )
        steps = math.ceil(int(counts.sum()) / timed.shared.batch_size)
        return steps * self.step_seconds[timed.method]

    def _generator_seconds(self, job: GeneratorJob) -> float:
        settings = DeepSmoteSettings.from_params(job.params)
        training = deepsmote.GeneratorTraining(
            settings, self.images, job.experiment, job.seed, self.hardware.device
        )
        if job.kind not in self.step_seconds:
            self.step_seconds[job.kind] = _time(chain.from_iterable(map(training.steps, count())))
        steps = math.ceil(len(self.images) / deepsmote.BATCH) * training.epochs
        return steps * self.step_seconds[job.kind]


class _Ones(FeatureCache):
    """Stands in for features that are not computed yet. A step costs the same on any."""

    def read(self, images: Images) -> Features:
        return np.ones((len(images), self.width), np.float32)


def _time(steps: Iterator[Tensor], share: float = 1) -> float:
    for loss in islice(steps, WARM_UP_STEPS):
        loss.item()
    started, taken = time.perf_counter(), 0
    while time.perf_counter() - started < share * PROBE_SECONDS:
        loss, taken = next(steps), taken + 1
    loss.item()  # waits for the steps that are still queued on a GPU
    return (time.perf_counter() - started) / taken
