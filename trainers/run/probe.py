"""Estimate what jobs cost on a device by timing a few of their steps."""

import math
import time
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, count, islice

import numpy as np
import torch
from torch import Tensor

from spaces.experiment import Experiment
from spaces.jobs import AnyJob, GeneratorJob, Job, StageJob, is_training
from spaces.recipe import Recipe
from spaces.resampling import DeepSmoteSettings
from trainers.data.dataset import Dataset, Images
from trainers.encoders.features import BATCH, FeatureCache, Features
from trainers.encoders.frozen import preprocessing_for
from trainers.engine.checkpoints import CheckpointedRun
from trainers.engine.hardware import Hardware
from trainers.run.job import LocalContext
from trainers.run.joint import JointTraining
from trainers.samplers import deepsmote
from trainers.validation.session_data import SessionData

WARM_UP_STEPS = 2
PROBE_SECONDS = 1.5
# FSCIL methods are not timed, but costed roughly, in plain trainings.
STAGE_COSTS = {"fact": 2.0, "s3c": 4.0, "savc": 7.0, "yourself": 10.0}
LATER_COSTS = {"cec": 1.2, "limit": 0.3, "yourself": 1.0}


class Probe:
    """Times each resampler and optimizer once. A loss hardly changes what an epoch costs."""

    def __init__(self, dataset: Dataset, standard: Job, device: str) -> None:
        # A step costs the same at any budget, and a frozen backbone's would give none to time.
        experiment = standard.experiment
        experiment = experiment.model_copy(update={"epochs": max(1, experiment.epochs)})
        self.standard = standard.model_copy(update={"experiment": experiment})
        self.context = LocalContext(dataset, device)
        self.hardware = Hardware.choose(device, standard.experiment.precision)
        self.data = SessionData(dataset, standard.experiment, standard.split)
        (self.session,) = self.data.sessions("last")
        self.images = self.data.training_images(self.session)
        self.step_seconds: dict[str, float] = {}
        self.features = self._joint(self.standard).preprocessing.features
        self.counted: dict[str, set[int]] = {}  # rows whose features are paid for, by store

    def seconds(self, job: AnyJob) -> float:
        """Return a job's cost, given the jobs that were asked about before it."""
        return self._extraction_seconds(job) + self._training_seconds(job)

    def _joint(self, job: Job) -> JointTraining:
        return JointTraining(job, self.data, self.hardware, CheckpointedRun(self.context))

    def _extraction_seconds(self, job: AnyJob) -> float:
        if not (features := self.features):
            return 0.0
        dataset, missing = self.context.dataset, 0
        data = SessionData(dataset, job.experiment, job.split, job.recipe().full_data)
        read = [data.training_images(*data.sessions("last")), data.held_out]
        for images in [*read, dataset.read_test()] if job.split == "test" else read:
            counted = self.counted.setdefault(images.store.fingerprint, set())
            missing += len(new := {*features.missing(images).tolist()} - counted)
            counted |= new
        if missing and "features" not in self.step_seconds:
            self.step_seconds["features"] = _seconds_per_image(features, self.images)
        return missing * self.step_seconds.get("features", 0)

    def _training_seconds(self, job: AnyJob) -> float:
        if isinstance(job, GeneratorJob):
            return self._generator_seconds(job)
        if not is_training(job):
            return 0.0
        recipe, epochs = job.recipe(), job.experiment.epochs
        data = SessionData(self.context.dataset, job.experiment, job.split, recipe.full_data)
        if isinstance(job, Job) and not recipe.part("fscil"):
            sessions = map(data.training_images, data.sessions(job.sessions))
            return epochs * sum(self._epoch_seconds(recipe, images) for images in sessions)
        shares = STAGE_COSTS if isinstance(job, StageJob) else LATER_COSTS
        plain = epochs * self._epoch_seconds(self.standard.recipe(), data.training_images(0))
        return shares.get(job.method, float(shares is STAGE_COSTS)) * plain

    def _epoch_seconds(self, recipe: Recipe, images: Images) -> float:
        counts, resampling = np.bincount(images.labels), recipe.part("resampling")
        if isinstance(resampling, DeepSmoteSettings):
            counts, resampling = counts.clip(min=round(resampling.fill * counts.max())), None
        timed = self.standard.recipe().keeping([resampling, recipe.part("optimizer")])
        if timed.method not in self.step_seconds:
            job = self.standard.model_copy(
                update={"method": timed.method, "params": timed.to_params()}
            )
            joint = self._joint(job)
            if self.features:
                joint.preprocessing = replace(
                    joint.preprocessing, features=_Ones(**vars(self.features))
                )
            _, training = joint.set_up(self.session)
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


def time_features(experiment: Experiment, dataset: Dataset, device: str) -> tuple[float, int]:
    """Return a frozen backbone's seconds for an image, and the number of uncached images."""
    hardware = Hardware.choose(device, experiment.precision)
    run = CheckpointedRun(LocalContext(dataset, device))
    features = preprocessing_for(experiment, dataset.train, hardware, run).features
    assert features
    return _seconds_per_image(features, dataset.train), len(features.missing(dataset.train))


def _seconds_per_image(features: FeatureCache, images: Images) -> float:
    batch = images.take(np.arange(BATCH) % len(images))
    return _time(torch.tensor(features.extract(batch).sum()) for _ in count()) / BATCH


class _Ones(FeatureCache):
    """Stands in for features that are not computed yet. A step costs the same on any."""

    def read(self, images: Images) -> Features:
        return np.ones((len(images), self.width), np.float32)


def _time(steps: Iterator[Tensor]) -> float:
    for loss in islice(steps, WARM_UP_STEPS):
        loss.item()
    started, taken = time.perf_counter(), 0
    while time.perf_counter() - started < PROBE_SECONDS:
        loss, taken = next(steps), taken + 1
    loss.item()  # waits for the steps that are still queued on a GPU
    return (time.perf_counter() - started) / taken
