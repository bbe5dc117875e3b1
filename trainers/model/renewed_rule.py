"""What becomes of a decision rule when its model learns."""

from dataclasses import replace
from itertools import repeat

import numpy as np

from trainers.model.classifier import FeatureClassifier
from trainers.model.file import TrainedModel
from trainers.validation.folds import NO_FOLD, assign_folds, leaving_out
from trainers.validation.rule import HeldOutOdds, log_odds
from trainers.validation.tuner import validate_head


def with_renewed_rule(model: TrainedModel) -> TrainedModel:
    """Set the rule anew on the images that the model knows now, or else withdraw its promise."""
    card, rule, known, network = model.card, model.card.rule, model.known, model.network
    if not rule:
        return model
    assert known
    assert isinstance(network, FeatureClassifier)
    names = tuple(name for name in card.class_names if name in rule.positive)
    if len(names) in (0, len(card.class_names)):
        return model.with_rule(None)
    if not card.experiment.is_frozen:  # its backbone has seen the old images
        return model.with_rule(replace(rule.unmeasured(), positive=names))

    positive = [card.class_names.index(name) for name in names]
    folds, odds = assign_folds(known.groups, known.labels), np.full((1, len(known)), np.nan)
    if rounds := list(leaving_out(folds).values()):
        features = repeat(known.on(network.hardware.device))
        scores = validate_head(network.head.settings, rounds, features)[0] + network.offsets
        odds[0, folds != NO_FOLD] = log_odds(card.scale * scores.cpu().numpy(), positive)
    held_out = HeldOutOdds(odds, np.isin(known.labels, positive), known.groups)
    return model.with_rule(held_out.rule(names, rule.recall))
