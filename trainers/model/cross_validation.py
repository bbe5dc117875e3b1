"""Cross-validate a head on the images that a model knows. Only a frozen backbone's are unseen."""

from dataclasses import replace
from itertools import repeat

import numpy as np
import torch

from spaces.settings import Technique
from trainers.model.known import KnownImages
from trainers.validation.cross_validation import cross_validated
from trainers.validation.expectation import Expectation
from trainers.validation.folds import assign_folds, leaving_out
from trainers.validation.tuner import Correction, tune_bonus


def expectation_for(
    head: Technique | None, known: KnownImages, device: torch.device
) -> Expectation:
    """Estimate the accuracy as a fit does."""
    found = cross_validated(head, known.on(device), known.groups).expectation
    return replace(found, marks=replace(found.marks, relabelled=known.relabelled))


def correction_for(
    head: Technique | None, known: KnownImages, device: torch.device
) -> Correction | None:
    """Name each group after an image, so that learning images later equals fitting all."""
    _, firsts, groups = np.unique(known.groups, return_index=True, return_inverse=True)
    folds = assign_folds(known.keys[firsts][groups], known.labels)
    rounds = list(leaving_out(folds).values())
    features = repeat(known.on(device))
    return tune_bonus(head, rounds, features, known.labels, groups)[1] if rounds else None
