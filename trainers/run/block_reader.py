"""Reads images through a jointly trained model, for its heads."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from trainers.data.dataset import Images
from trainers.encoders.classifier import Classifier
from trainers.encoders.pooling import Pooling
from trainers.encoders.views import EvaluationView
from trainers.run.joint import JointTraining

KEPT_BLOCKS = "kept blocks"  # in the memo


def read_blocks(
    joint: JointTraining, model: Classifier, pooling: Pooling, *parts: Images
) -> tuple[Tensor, Tensor]:
    """Return the blocks and the plain features of these images, one part after the other.

    A network that serves every session and every draw of shots reads each image once a process.
    """
    if not joint.is_base_only:
        rows = [row for images in parts for row in _read(joint, model, pooling, images)]
    else:
        kept = _kept_for(joint, pooling)
        for images in parts:
            missing = images.take(np.array([key not in kept for key in images.keys], bool))
            kept.update(zip(missing.keys, _read(joint, model, pooling, missing), strict=True))
        rows = [kept[key] for images in parts for key in images.keys]
    blocks, features = zip(*rows, strict=True)
    return torch.stack(blocks), torch.stack(features)


def _kept_for(joint: JointTraining, pooling: Pooling) -> dict[bytes, tuple[Tensor, Tensor]]:
    """Keep one network's blocks at a time, by each image's pixels."""
    memo, owner = joint.work.run.context.memo, (joint.job.trained_model(), pooling)
    if KEPT_BLOCKS not in memo or memo[KEPT_BLOCKS][0] != owner:
        memo[KEPT_BLOCKS] = (owner, {})
    kept: dict[bytes, tuple[Tensor, Tensor]] = memo[KEPT_BLOCKS][1]
    return kept


@torch.no_grad()
def _read(
    joint: JointTraining, model: Classifier, pooling: Pooling, images: Images
) -> list[tuple[Tensor, Tensor]]:
    if not len(images):
        return []
    preprocessing, rows = replace(joint.work.preprocessing, patches=pooling.patches), []
    for batch in EvaluationView(images, preprocessing):
        rows += list(zip(*pooling.read(model.backbone, model.hardware, batch), strict=True))
    return rows
