"""Reads images through a jointly trained model, for its heads."""

from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from trainers.data.dataset import Images
from trainers.encoders.classifier import Classifier
from trainers.encoders.pooling import Pooling
from trainers.encoders.views import EvaluationView
from trainers.run.joint import JointTraining

KEPT_BLOCKS = "kept blocks"  # in the memo


@dataclass
class _Kept:
    """What one network has made of images, by each image's pixels."""

    owner: object
    rows: dict[bytes, tuple[Tensor, Tensor]] = field(default_factory=dict)
    seconds: float = 0.0  # that reading them all took


def read_blocks(
    joint: JointTraining, model: Classifier, pooling: Pooling, *parts: Images
) -> tuple[Tensor, Tensor]:
    """Return the blocks and the plain features of these images, one part after the other.

    A network that serves every session and every draw of shots reads each image once a process.
    """
    if not joint.is_base_only:
        rows = [row for images in parts for row in _read(joint, model, pooling, images)]
    else:
        rows = [row for images in parts for row in _read_once(joint, model, pooling, images)]
    blocks, features = zip(*rows, strict=True)
    return torch.stack(blocks), torch.stack(features)


def _read_once(
    joint: JointTraining, model: Classifier, pooling: Pooling, images: Images
) -> list[tuple[Tensor, Tensor]]:
    """Read what is not kept. A job's time counts each image, also if an earlier job has read it."""
    kept, run = _kept_for(joint, pooling), joint.work.run
    inherited = (kept.rows.keys() & images.keys) - joint.timed_images
    if inherited:
        run.charge(kept.seconds * len(inherited) / len(kept.rows))
    joint.timed_images.update(images.keys)

    missing = images.take(np.array([key not in kept.rows for key in images.keys], bool))
    before = run.seconds
    kept.rows.update(zip(missing.keys, _read(joint, model, pooling, missing), strict=True))
    kept.seconds += run.seconds - before
    return [kept.rows[key] for key in images.keys]


def _kept_for(joint: JointTraining, pooling: Pooling) -> _Kept:
    """Keep one network's blocks at a time."""
    memo, owner = joint.work.run.context.memo, (joint.job.trained_model(), pooling)
    if KEPT_BLOCKS not in memo or memo[KEPT_BLOCKS].owner != owner:
        memo[KEPT_BLOCKS] = _Kept(owner)
    kept: _Kept = memo[KEPT_BLOCKS]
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
