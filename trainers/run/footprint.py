"""Roughly how much memory a job takes on the CPU, and how much it adds to the database."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor, nn

from spaces.experiment import Experiment
from spaces.fscil import CecSettings, LimitSettings, YourselfSettings
from spaces.heads import RidgeSettings, candidates
from spaces.jobs import AnyJob, HeadTrial, Job, StageJob, is_training
from spaces.registry import is_small
from trainers.encoders.building import backbone_for
from trainers.encoders.pooling import Pooling
from trainers.encoders.views import evaluation_batch
from trainers.engine.hardware import MAPPED_BYTES
from trainers.fscil.transformer import VisionTransformer
from trainers.run.costs import STEP_COPIES
from trainers.run.scoring import KEPT_FEATURES

PROCESS_BYTES = 2**30  # the libraries, and the images that stay in memory
FROZEN_JOB_BYTES = PROCESS_BYTES + 2**30  # with a frozen backbone of ViT-B's size at work
HUB_BYTES = 3 * 2**28  # transformers or timm, and the pretrained weights as they came
# Beside what a backward pass keeps, there are gradients, workspaces and gaps in the heap.
HEAP_OVERHEAD, MAPPED_OVERHEAD = 2, 1.25
WEIGHT_COPIES = 8  # with gradients, momentum, and a checkpoint here and in the worker
EVALUATION_COPIES = 5  # of the largest activation, as measured with a head
# A head holds every image's blocks and features, and solves with square matrices of float64.
BLOCK_COPIES, FEATURE_COPIES, WHITENING_COPIES, RIDGE_COPIES = 2.5, 4, 7, 3.5
ROW_BYTES = 20_000  # a job's settings, curve and predictions, and its copy for Optuna
PROBED_IMAGES = 2


class _Sizes(NamedTuple):
    weights: int
    stored: int  # only what is trained
    activations: tuple[int, ...]  # of one image
    width: int
    pooled_width: int = 0
    grid_width: int = 0


def memory_bytes(job: AnyJob) -> int:
    """Return the peak of a process that trains this job in float32."""
    if job.experiment.is_frozen:
        return FROZEN_JOB_BYTES + len(job.experiment.joined) * HUB_BYTES + _head_bytes(job)
    sizes, images, side = _sizes(job.experiment), _images_in_step(job), _side(job.experiment)
    method, has_small_vit = job.recipe().part("fscil"), is_small(job.experiment.backbone)
    if isinstance(job, StageJob) and isinstance(method, YourselfSettings):
        sizes = _vit_sizes(side, has_small_vit)
        images = images if has_small_vit else method.vit_batch
    tensors = [images * size for size in sizes.activations]
    step = sum(n * (HEAP_OVERHEAD if n < MAPPED_BYTES else MAPPED_OVERHEAD) for n in tensors)
    evaluation = EVALUATION_COPIES * evaluation_batch(side**2) * max(sizes.activations)
    process = PROCESS_BYTES + (HUB_BYTES if job.experiment.architecture else 0)
    models = len(job.finalists) * len(job.seeds) if isinstance(job, HeadTrial) else 0
    peak = max(step, evaluation + _head_bytes(job))
    return round(process + (WEIGHT_COPIES + models) * sizes.weights + peak)


def _head_bytes(job: AnyJob) -> int:
    """Return what it takes to fit the job's heads, which grows with the images."""
    head, experiment = job.recipe().head(), job.experiment
    if not head:
        return 0
    heads = candidates(head)
    pooling = Pooling.of(heads, _sizes(experiment), experiment.flip)
    blocks = pooling.turns * pooling.views * (pooling.grid_width + pooling.width)
    features = pooling.turns * max(pooling.grid_width, pooling.width)
    of_image = torch.float32.itemsize * (BLOCK_COPIES * blocks + FEATURE_COPIES * features)
    random_layers = (each.random_features for each in heads if isinstance(each, RidgeSettings))
    numbers = max([WHITENING_COPIES * features**2, *(RIDGE_COPIES * n**2 for n in random_layers)])
    return round((experiment.training_images or 0) * of_image + torch.float64.itemsize * numbers)


def _images_in_step(job: AnyJob) -> float:
    """Count the images whose activations one step keeps for its backward pass."""
    recipe, base_classes = job.recipe(), job.experiment.task_sizes[0]
    batch, method = recipe.shared.batch_size, recipe.part("fscil")
    if not method or job.plugins or isinstance(job, StageJob):
        copies = max(STEP_COPIES.get(name, 1) for name in recipe.method.split("+"))
        return batch * copies if is_training(job) else 0
    if isinstance(method, CecSettings):  # each class also comes turned
        return 2 * min(method.ways, base_classes) * (method.shots + method.queries)
    if isinstance(method, LimitSettings):
        return batch + min(method.ways, base_classes // 2) * method.shots
    return 0  # the others train their backbones in their first stages


def stored_bytes(jobs: Sequence[AnyJob], test_images: int) -> int:
    """Return what stays in the database. A method's own networks are not counted."""
    needed = {need.model_dump_json() for job in jobs for need in job.needs()}
    return sum(_stored_bytes(job, job.model_dump_json() in needed, test_images) for job in jobs)


def _stored_bytes(job: AnyJob, is_needed: bool, test_images: int) -> int:
    sizes = _sizes(job.experiment)
    if isinstance(job, StageJob):
        return ROW_BYTES + sizes.stored
    if not (isinstance(job, Job) and job.keep_weights) or job.recipe().fits_on_features():
        return ROW_BYTES
    is_each_kept = job.sessions == "all" and not job.recipe().part("fscil")
    models = len(job.experiment.task_sizes) if is_each_kept else 1
    if job.tests_earlier_session() and not is_needed:
        models = 0
    features = min(test_images, KEPT_FEATURES) * sizes.width * 2 if job.split == "test" else 0
    return ROW_BYTES + models * sizes.stored + features


def _side(experiment: Experiment) -> int:
    # An experiment does not record the side of its tiles, but pads them by an eighth of it.
    tile_side = 8 * max(1, round(experiment.pad / experiment.pad_scale))
    return experiment.image_size or experiment.crop_side or tile_side


def relative_work(experiment: Experiment, usual: Experiment) -> float:
    """Return roughly how many times as long an image takes as in the usual experiment."""
    ours, theirs = (sum(_sizes(each).activations) for each in (experiment, usual))
    return ours / theirs if theirs else 1


def _sizes(experiment: Experiment) -> _Sizes:
    same_network = {"epochs": 0, "split_seed": 1, "fingerprint": "", "joint_data": "all"}
    experiment = experiment.in_order(1, False).with_draw(1).in_rehearsal(1)
    return _backbone_sizes(experiment.model_copy(update=same_network))


@lru_cache
def _backbone_sizes(experiment: Experiment) -> _Sizes:
    with torch.random.fork_rng(devices=[]):
        backbone = backbone_for(experiment)
        if experiment.is_frozen:  # its network is not worth fetching
            sizes = _Sizes(0, 0, (), backbone.width)
        else:
            sizes = _measure(backbone, _side(experiment))
    return sizes._replace(pooled_width=backbone.pooled_width, grid_width=backbone.grid_width)


@lru_cache
def _vit_sizes(side: int, is_small: bool) -> _Sizes:
    with torch.random.fork_rng(devices=[]):
        return _measure(VisionTransformer((side, side), is_small), side)


def _measure(network: nn.Module, side: int) -> _Sizes:
    """Run a few images through a network, and add up what its backward pass would need."""
    saved: list[Tensor] = []
    recording = torch.autograd.graph.saved_tensors_hooks(saved.append, lambda _: torch.empty(0))
    with torch.enable_grad(), recording:
        features = network.train()(torch.zeros(PROBED_IMAGES, 3, side, side))
    kept = {t.untyped_storage().data_ptr(): t.untyped_storage().nbytes() for t in saved}
    weights = {t.untyped_storage().data_ptr(): t.nbytes for t in network.parameters()}
    return _Sizes(
        weights=sum(weights.values()),
        stored=sum(tensor.nbytes for tensor in network.state_dict().values()),
        activations=tuple(kept[at] // PROBED_IMAGES for at in kept.keys() - weights.keys()),
        width=features.shape[1],
    )
