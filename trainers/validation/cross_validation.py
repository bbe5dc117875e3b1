"""Score a head on every image, each time fitted without the image's fold."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import repeat

import numpy as np

from spaces.jobs import FOLDS
from spaces.settings import Technique
from trainers.data.dataset import Indices
from trainers.heads.head import TrainingFeatures
from trainers.validation.calibration import Scores, log_loss
from trainers.validation.expectation import Expectation
from trainers.validation.folds import assign_folds, leaving_out
from trainers.validation.marks import Marks
from trainers.validation.rule import log_odds
from trainers.validation.stand_ins import stand_in_accuracies
from trainers.validation.tuner import Correction, tune_bonus


@dataclass(frozen=True)
class CrossValidated:
    expectation: Expectation
    predictions: Indices  # of the scored images
    # These are missing if no class has a second group, so that nothing could be held out.
    correction: Correction | None = None
    log_loss: float | None = None
    losses_without: tuple[float, ...] = ()  # each fold
    logits: Scores | None = None  # of the scored images, calibrated

    def odds_by_class(self, positive: Sequence[int]) -> list[float]:
        """Return the scored images' log odds of these classes, in the order of stored marks."""
        if self.logits is None:
            return []
        marks = self.expectation.marks
        order = marks.labels[marks.is_scored].argsort(kind="stable")
        return list(log_odds(self.logits, positive)[order].round(4).tolist())


def cross_validated(
    head: Technique | None,
    frozen: TrainingFeatures,
    groups: Indices,
    tuned_without: Callable[[int], TrainingFeatures] | None = None,
) -> CrossValidated:
    """`tuned_without` gives the features of a backbone that was fine-tuned without a fold."""
    labels = frozen.labels.cpu().numpy()
    marks = Marks(labels, groups, assign_folds(groups, labels), np.zeros(len(labels), bool))
    by_fold = leaving_out(marks.folds)
    if not by_fold:
        return CrossValidated(Expectation(marks, []), labels[:0])

    # Stand-ins get frozen features: a fine-tuned backbone has seen what they lose.
    rounds = list(by_fold.values())
    scores, correction = tune_bonus(head, rounds, repeat(frozen), labels, groups)
    stand_ins = stand_in_accuracies(head, correction.bonus, frozen, groups)
    if tuned_without:
        scores, correction = tune_bonus(head, rounds, map(tuned_without, by_fold), labels, groups)

    truth, folds = labels[marks.is_scored], marks.folds[marks.is_scored]
    predictions = scores.argmax(axis=1)
    right = np.zeros_like(marks.right)
    right[marks.is_scored] = predictions == truth
    scores *= correction.calibration.scale
    others = [folds != fold for fold in range(FOLDS)] if len(by_fold) > 1 else []
    return CrossValidated(
        Expectation(replace(marks, right=right), stand_ins).without_misleading_stand_ins(),
        predictions,
        correction,
        log_loss(scores, truth),
        tuple(log_loss(scores[rows], truth[rows]) for rows in others),
        scores,
    )
