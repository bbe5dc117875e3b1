"""From a recipe's settings to the parts that the loop runs."""

from dataclasses import dataclass

import torch

from spaces import registry
from spaces.recipe import Recipe
from trainers.losses.cross_entropy import CrossEntropy, Session
from trainers.samplers.resampler import Shuffle, TrainingSet
from trainers.steps.step import Step, plain_step


@dataclass(frozen=True)
class Parts:
    resampler: Shuffle
    objective: CrossEntropy
    step: Step


def build_parts(recipe: Recipe, data: TrainingSet, all_classes: int) -> Parts:
    resampling, optimizer = recipe.part("resampling"), recipe.part("optimizer")
    resampler = (
        registry.find(resampling.name).load()(resampling, data) if resampling else Shuffle(data)
    )
    is_effective = recipe.shared.class_counts == "effective"
    counts = resampler.effective_counts() if is_effective else resampler.real_counts
    on_device = torch.tensor(counts, dtype=torch.float32, device=data.view.device)
    session = Session(on_device, all_classes, data.experiment.epochs, recipe.shared.label_smoothing)
    return Parts(
        resampler,
        build_objective(recipe, session),
        registry.find(optimizer.name).load()(optimizer, data.base_classes)
        if optimizer
        else plain_step,
    )


def build_objective(recipe: Recipe, session: Session) -> CrossEntropy:
    reweighting = recipe.part("reweighting")
    return (
        registry.find(reweighting.name).load()(reweighting, session)
        if reweighting
        else CrossEntropy(session)
    )
