"""Confident learning (Northcutt, Jiang and Chuang, JAIR 2021), ranked by self-confidence.

An image counts for the class that a model sees in it, if the model is at least as sure of that as
it is, on average, of the images that have that label. Of each label's images that count, some share
counts for another class. Those shares estimate how many labels are wrong. That many are suspect:
the mistakes whose label has the least probability.
"""

import numpy as np

from trainers.data.dataset import Indices
from trainers.validation.calibration import Scores

SURE = 0.9  # else a nearly faultless model would pass over a wrong label that it is 97% sure of


def find_suspects(labels: Indices, predicted: Indices, confidences: Scores) -> Indices:
    """Return the rows whose label is probably wrong, with the likeliest first.

    `confidences` are the held-out probabilities of each image's label and of its prediction.
    """
    own, other = confidences.T
    classes = max(labels.max(), predicted.max()) + 1
    sizes, sums = np.bincount(labels, minlength=classes), np.bincount(labels, own, classes)
    thresholds = np.where(sizes, sums / sizes.clip(min=1), own.mean()).clip(max=SURE)
    differs = other > own  # a decision rule may also choose the less likely class
    counts = np.where(differs, other >= thresholds[predicted], own >= thresholds[labels])
    elsewhere, counted = (np.bincount(labels, of, classes) for of in (counts & differs, counts))
    wrong = round(sizes @ (elsewhere / counted.clip(min=1)))
    mistaken = np.flatnonzero(differs)
    return mistaken[np.argsort(own[mistaken], kind="stable")][:wrong]
