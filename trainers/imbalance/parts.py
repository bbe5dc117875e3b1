"""From a recipe's settings to the parts that the loop runs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from spaces.recipe import Recipe
from trainers.data.views import TrainingView
from trainers.imbalance.balanced_softmax import BalancedSoftmax
from trainers.imbalance.class_balanced import ClassBalanced
from trainers.imbalance.etf import Etf
from trainers.imbalance.ldam import Ldam
from trainers.imbalance.objective import CrossEntropy, Session
from trainers.imbalance.resampler import Resampler, Shuffle
from trainers.imbalance.step import Step, plain_step

OBJECTIVES: dict[str, Callable[[Any, Session], CrossEntropy]] = {
    "ldam": Ldam,
    "class-balanced": ClassBalanced,
    "balanced-softmax": BalancedSoftmax,
    "etf": Etf,
}


@dataclass(frozen=True)
class Parts:
    resampler: Resampler
    objective: CrossEntropy
    step: Step


def build_parts(recipe: Recipe, view: TrainingView, session: Session) -> Parts:
    if reweighting := recipe.techniques.get("reweighting"):
        objective = OBJECTIVES[reweighting.name](reweighting, session)
    else:
        objective = CrossEntropy(session)
    return Parts(Shuffle(view, recipe.shared.batch_size), objective, plain_step)
