"""Roughly how much memory a job takes on the CPU, and how much it adds to the database."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from spaces.experiment import Experiment
from spaces.jobs import AnyJob, Job, StageJob, is_training
from trainers.engine.hardware import MAPPED_BYTES
from trainers.evaluation.scoring import KEPT_FEATURES
from trainers.models.building import backbone_for

PROCESS_BYTES = 2**30  # the libraries, and the images that stay in memory
# Beside what a backward pass keeps, there are gradients, workspaces and gaps in the heap.
HEAP_OVERHEAD, MAPPED_OVERHEAD = 2, 1.25
WEIGHT_COPIES = 4  # with gradients, momentum and a checkpoint
# How many times a plain step's activations these hold at once, as measured on resnet18.
STEP_COPIES = {"imbsam": 1.25, "fact": 1.25, "s3c": 4, "savc": 6, "yourself": 2}
FROZEN_BYTES = 2**30  # a frozen backbone of ViT-B's size at work
ROW_BYTES = 20_000  # a job's settings, curve and predictions, and its copy for Optuna
PROBED_IMAGES = 2


class _Sizes(NamedTuple):
    weights: int
    stored: int  # only what is trained
    activations: tuple[int, ...]  # of one image
    width: int


def memory_bytes(job: AnyJob) -> int:
    """Return the peak of a process that trains this job in float32."""
    sizes = _sizes(job.experiment)
    recipe = job.recipe()
    copies = max(STEP_COPIES.get(name, 1) for name in recipe.method.split("+"))
    tensors = [recipe.shared.batch_size * own for own in sizes.activations]
    step = copies * sum(
        own * (HEAP_OVERHEAD if own < MAPPED_BYTES else MAPPED_OVERHEAD) for own in tensors
    )
    return round(PROCESS_BYTES + WEIGHT_COPIES * sizes.weights + step * is_training(job))


def stored_bytes(jobs: Sequence[AnyJob]) -> int:
    """Return what stays in the database. A method's own networks are not counted."""
    needed = {need.model_dump_json() for job in jobs for need in job.needs()}
    return sum(_stored_bytes(job, job.model_dump_json() in needed) for job in jobs)


def _stored_bytes(job: AnyJob, is_needed: bool) -> int:
    sizes = _sizes(job.experiment)
    if isinstance(job, StageJob):
        return ROW_BYTES + sizes.stored
    if not (isinstance(job, Job) and job.keep_weights) or job.recipe().fits_on_features():
        return ROW_BYTES
    is_each_kept = job.sessions == "all" and not job.recipe().part("fscil")
    models = len(job.experiment.task_sizes) if is_each_kept else 1
    if job.tests_earlier_session() and not is_needed:
        models = 0
    features = KEPT_FEATURES * sizes.width * 2 * (job.split == "test")
    return ROW_BYTES + models * sizes.stored + features


def _sizes(experiment: Experiment) -> _Sizes:
    same_network = {"epochs": 0, "split_seed": 1, "fingerprint": "", "joint_data": "all"}
    return _measure(experiment.model_copy(update=same_network))


@lru_cache
def _measure(experiment: Experiment) -> _Sizes:
    """Run a few images through the backbone, and add up what its backward pass would need."""
    if experiment.is_frozen:  # which is not worth building
        return _Sizes(FROZEN_BYTES // WEIGHT_COPIES, 0, (), backbone_for(experiment).width)
    saved: list[Tensor] = []
    # An experiment does not record the side of its tiles, but pads them by an eighth of it.
    side = experiment.image_size or experiment.crop_side or 8 * max(1, experiment.pad)
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        backbone = backbone_for(experiment).train()
        with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda _: torch.empty(0)):
            backbone(torch.zeros(PROBED_IMAGES, 3, side, side))
    kept = {own.untyped_storage().data_ptr(): own.untyped_storage().nbytes() for own in saved}
    weights = {own.untyped_storage().data_ptr(): own.nbytes for own in backbone.parameters()}
    return _Sizes(
        weights=sum(weights.values()),
        stored=sum(own.nbytes for own in backbone.state_dict().values()),
        activations=tuple(kept[at] // PROBED_IMAGES for at in kept.keys() - weights.keys()),
        width=backbone.width,
    )
