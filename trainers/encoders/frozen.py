"""A job's preprocessing. On a frozen backbone its views give features in place of images."""

from dataclasses import replace

import torch
from torch import Tensor

from spaces.experiment import Experiment
from trainers.data.dataset import Images
from trainers.encoders.building import backbone_for, frozen_network
from trainers.encoders.features import BATCH, FeatureCache, Features
from trainers.encoders.finetuning import at_length
from trainers.encoders.views import PHOTO_VIEW, EvaluationView, Preprocessing
from trainers.engine.checkpoints import CheckpointedRun
from trainers.engine.hardware import Hardware

DECIDE_FEATURES = {"weights_fingerprint", "architecture", "image_size", "channels", *PHOTO_VIEW}


def preprocessing_for(
    experiment: Experiment, base_images: Images, hardware: Hardware, run: CheckpointedRun
) -> Preprocessing:
    plain = Preprocessing.of(experiment, base_images, hardware.device)
    if not experiment.is_frozen:
        return plain

    @torch.no_grad()
    def extract(images: Images) -> Features:
        network = frozen_network(experiment, run.context, hardware)
        batches = EvaluationView(images, plain).batches(BATCH)

        def pooled(batch: Tensor) -> Tensor:
            return torch.cat(list(map(at_length, network.pooled_patches(batch))), dim=1)

        return torch.cat([hardware.run(pooled, batch) for batch in batches]).cpu().numpy()

    key = f"{experiment.model_dump_json(include=DECIDE_FEATURES)} {hardware.dtype}"
    # All methods share the features, so the one that happens to come first is not charged for them.
    held = run.context.memo.setdefault("frozen features", {})
    features = FeatureCache(key, 2 * backbone_for(experiment).width, extract, run.paused, held)
    return replace(plain, features=features)
