"""The labelled features that a head is fitted on, and their cross-validation."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from spaces.jobs import FOLDS
from spaces.settings import Settings, Technique
from trainers.data.dataset import Images, Indices
from trainers.heads.head import Head, TrainingFeatures, new_head
from trainers.runtime.heartbeat import heartbeat
from trainers.runtime.results import Diverged
from trainers.validation.calibration import Calibration, Scores, calibrate, fit_scale

NO_FOLD = -1  # of a class's only image, which is always trained on


def keys_of(images: Images) -> Indices:
    """Return a number for each image that depends on its pixels alone."""
    digests = (hashlib.sha256(image).digest() for chunk in images.chunks() for image in chunk)
    return np.array([int.from_bytes(digest[:7]) for digest in digests], np.int64)


def ranks_in_class(keys: Indices, labels: Indices) -> Indices:
    """Number each class's images from 0, in the files' order. Copies share a number."""
    ranks = np.empty_like(labels)
    for label in np.unique(labels):
        own = keys[labels == label].tolist()
        rank_of = {key: rank for rank, key in enumerate(dict.fromkeys(own))}
        ranks[labels == label] = [rank_of[key] for key in own]
    return ranks


def runs_of(ranks: Indices, size: int) -> Indices:
    """Cut a class of this many images into even runs, at most one for each fold."""
    return ranks * min(size, FOLDS) // size


def assign_folds(keys: Indices, labels: Indices) -> Indices:
    """Cut each class into runs of files, because neighbours are often of one scene."""
    folds, ranks = np.full(len(labels), NO_FOLD), ranks_in_class(keys, labels)
    for label in np.unique(labels):
        own = labels == label
        if (distinct := ranks[own].max() + 1) > 1:
            first = keys[own].min()  # so that the classes of two images do not share two folds
            folds[own] = (first + runs_of(ranks[own], distinct)) % FOLDS
    return folds


def as_stored(features: Tensor) -> Tensor:
    """At length 1 and in half precision. A head is always fitted on what a model file can hold."""
    if not features.isfinite().all():
        raise Diverged("its features are not finite")
    return F.normalize(features.float()).half()


@torch.no_grad()
def fitted_head(settings: Technique | None, features: Tensor, labels: Tensor) -> Head:
    head = new_head(settings, base_classes=0).to(features.device)
    head.fit(TrainingFeatures(features.float(), labels, features.new_ones(0), seed=0))
    return head


def smallness(labels: Indices) -> Scores:
    """The mean of few images lies far from the next one, so a small class scores too low."""
    return 1 / np.sqrt(np.bincount(labels))


class Tuned(Settings):
    """What cross-validation finds out for a head."""

    bonus: float  # each class's score gains this much, divided by the root of its number of images
    calibration: Calibration


@dataclass(frozen=True)
class HeldOut:
    """Each image's scores from the head that was fitted without its fold."""

    is_measured: np.ndarray
    scores: Scores  # of the measured images, with the bonus
    tuned: Tuned

    @classmethod
    @torch.no_grad()
    def of(
        cls,
        head: Technique | None,
        features_without: Callable[[int], Tensor],
        labels: Indices,
        folds: Indices,
    ) -> Self:
        """`features_without` gives all images' features, from a backbone that never saw a fold."""
        scores = np.zeros((len(labels), labels.max() + 1))
        is_measured = folds != NO_FOLD
        for fold in heartbeat.over(np.unique(folds[is_measured]).tolist()):
            features, own = features_without(fold), folds == fold
            others = torch.tensor(labels[~own], device=features.device)
            fitted = fitted_head(head, features[~own], others)
            scores[own] = fitted(features[own].float(), None).cpu().numpy()
        scores, by_class = scores[is_measured], smallness(labels)
        bonus = fit_scale(scores, labels[is_measured], by_class)[1]
        scores = scores + bonus * by_class
        return cls(
            is_measured,
            scores,
            Tuned(bonus=bonus, calibration=calibrate(scores, labels[is_measured])),
        )
