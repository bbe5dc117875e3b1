"""A job's preprocessing. On a frozen backbone its views give features in place of images."""

from contextlib import nullcontext
from dataclasses import replace

import torch
from torch import Tensor

from spaces.experiment import Experiment
from trainers.data.dataset import Images
from trainers.encoders.building import feature_width, frozen_network
from trainers.encoders.features import BATCH, FeatureCache, Features, FrozenFeatures
from trainers.encoders.finetuning import at_length
from trainers.encoders.kernels import QuickKernels
from trainers.encoders.views import PHOTO_VIEW, EvaluationView, Preprocessing
from trainers.engine.checkpoints import CheckpointedRun
from trainers.engine.hardware import Hardware

DECIDE_FEATURES = {"weights_fingerprint", "architecture", "image_size", "channels", "crop_side"}
# Of images of this side or more, a processor's caches hold the activations of only a few.
LARGE_SIDE, LARGE_BATCH = 160, 8


def preprocessing_for(
    experiment: Experiment, base_images: Images, hardware: Hardware, run: CheckpointedRun
) -> Preprocessing:
    plain = Preprocessing.of(experiment, base_images, hardware.device)
    if not experiment.is_frozen:
        return plain
    caches = [_feature_cache(member, base_images, hardware, run) for member in experiment.members()]
    return replace(plain, features=FrozenFeatures(caches))


def _feature_cache(
    experiment: Experiment, base_images: Images, hardware: Hardware, run: CheckpointedRun
) -> FeatureCache:
    plain = Preprocessing.of(experiment, base_images, hardware.device)
    is_cpu = hardware.device.type == "cpu"
    is_quickened = is_cpu and hardware.dtype == torch.bfloat16
    kernels = QuickKernels() if is_quickened else nullcontext()
    is_large = (experiment.image_size or 0) >= LARGE_SIDE
    enough = LARGE_BATCH if is_cpu and is_large else BATCH  # to keep the device busy
    batch_size = enough if is_quickened else BATCH

    @torch.no_grad()
    def extract(images: Images) -> Features:
        network = frozen_network(experiment, run.context, hardware)
        batches = EvaluationView(images, plain).batches(batch_size)

        def pooled(batch: Tensor) -> Tensor:
            with kernels:
                return torch.cat(list(map(at_length, network.pooled_patches(batch))), dim=1)

        return torch.cat([hardware.run(pooled, batch) for batch in batches]).cpu().numpy()

    deciding = DECIDE_FEATURES | PHOTO_VIEW if experiment.centre_crop else DECIDE_FEATURES
    key = f"{experiment.model_dump_json(include=deciding)} {hardware.dtype}"
    # All methods share the features, so the one that happens to come first is not charged for them.
    held = run.context.memo.setdefault("frozen features", {})
    return FeatureCache(key, 2 * feature_width(experiment), extract, run.paused, held, enough)
