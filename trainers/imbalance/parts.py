"""From a recipe's settings to the parts that the loop runs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from spaces.plugins import load_plugin
from spaces.recipe import Recipe
from trainers.imbalance.balanced_batch import BalancedBatch
from trainers.imbalance.balanced_softmax import BalancedSoftmax
from trainers.imbalance.class_balanced import ClassBalanced
from trainers.imbalance.cmo import Cmo
from trainers.imbalance.deepsmote import DeepSmote
from trainers.imbalance.etf import Etf
from trainers.imbalance.imbsam import ImbSam
from trainers.imbalance.ldam import Ldam
from trainers.imbalance.objective import CrossEntropy, Session
from trainers.imbalance.resampler import Shuffle, TrainingSet
from trainers.imbalance.sam import Sam
from trainers.imbalance.step import Step, plain_step

T = TypeVar("T")

RESAMPLERS: dict[str, Callable[[Any, TrainingSet], Shuffle]] = {
    "cmo": Cmo,
    "deepsmote": DeepSmote,
    "balanced-batch": BalancedBatch,
}
OBJECTIVES: dict[str, Callable[[Any, Session], CrossEntropy]] = {
    "ldam": Ldam,
    "class-balanced": ClassBalanced,
    "balanced-softmax": BalancedSoftmax,
    "etf": Etf,
}
STEPS: dict[str, Callable[[Any, int], Step]] = {"imbsam": ImbSam, "sam": Sam}


@dataclass(frozen=True)
class Parts:
    resampler: Shuffle
    objective: CrossEntropy
    step: Step


def build_parts(recipe: Recipe, data: TrainingSet, all_classes: int) -> Parts:
    resampling, optimizer = recipe.part("resampling"), recipe.part("optimizer")
    resampler = (
        _find(RESAMPLERS, resampling.name)(resampling, data) if resampling else Shuffle(data)
    )
    is_effective = recipe.shared.class_counts == "effective"
    counts = resampler.effective_counts() if is_effective else resampler.real_counts
    on_device = torch.tensor(counts, dtype=torch.float32, device=data.view.device)
    return Parts(
        resampler,
        build_objective(recipe, Session(on_device, all_classes, data.experiment.epochs)),
        _find(STEPS, optimizer.name)(optimizer, data.base_classes) if optimizer else plain_step,
    )


def build_objective(recipe: Recipe, session: Session) -> CrossEntropy:
    reweighting = recipe.part("reweighting")
    return (
        _find(OBJECTIVES, reweighting.name)(reweighting, session)
        if reweighting
        else CrossEntropy(session)
    )


def _find(table: Mapping[str, T], name: str) -> T:
    return table.get(name) or load_plugin(name)
