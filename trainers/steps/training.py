"""Put a recipe's resampler, loss and step into the training loop."""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.amp.grad_scaler import GradScaler

from spaces import registry
from spaces.recipe import Recipe
from spaces.settings import Technique
from spaces.shared import ADDITIONS, SHORTCUTS, SharedSettings
from trainers.encoders.classifier import Classifier, new_projector, seeded
from trainers.encoders.shortcuts import take_shortcuts
from trainers.engine import graphs
from trainers.engine.batches import Batch, BatchPlan
from trainers.engine.hardware import seed_torch
from trainers.engine.loop import Loop, scheduled_rates
from trainers.engine.solvers import new_optimizer
from trainers.losses.cross_entropy import CrossEntropy, LossContext
from trainers.runtime.randomness import Chance, generator
from trainers.samplers.mixing import mixed_with_itself
from trainers.samplers.resampler import Shuffle, TrainingSet
from trainers.samplers.turning import counts_with_turns, with_turns
from trainers.steps.additions import WithAdditions, shares_of_loss
from trainers.steps.step import Objective, Step, plain_step


@dataclass(frozen=True)
class RecipeParts:
    resampler: Shuffle
    objective: CrossEntropy  # over the turned classes too, if there are any
    step: Step
    upright: CrossEntropy  # over the classes themselves; it makes the classifier


def build_parts(recipe: Recipe, data: TrainingSet, all_classes: int) -> RecipeParts:
    resampler = _built(recipe.part("resampling"), data) or Shuffle(data)
    is_effective = recipe.shared.class_counts == "effective"
    counts = resampler.effective_counts() if is_effective else resampler.real_counts
    on_device = torch.tensor(counts, dtype=torch.float32, device=data.view.device)
    epochs, smoothing = data.experiment.epochs, recipe.shared.label_smoothing
    context, base_labels = LossContext(on_device, all_classes, epochs, smoothing), data.base_classes
    objective = upright = build_objective(recipe, context)
    if recipe.shared.turns:
        doubled = replace(context, counts=counts_with_turns(on_device), all_classes=2 * all_classes)
        objective, base_labels = build_objective(recipe, doubled), 2 * base_labels
    step = _built(recipe.part("optimizer"), base_labels) or plain_step
    return RecipeParts(resampler, objective, step, upright)


def build_objective(recipe: Recipe, context: LossContext) -> CrossEntropy:
    return _built(recipe.part("reweighting"), context) or CrossEntropy(context)


def _built(settings: Technique | None, context: object) -> Any:
    return registry.find(settings.name).load()(settings, context) if settings else None


class Training(Loop[Any]):
    """Trains a classifier with a recipe's parts, by the shared solver and schedule."""

    def __init__(
        self,
        model: nn.Module,
        parts: RecipeParts,
        settings: SharedSettings,
        epochs: int,
        seed: int,
        scales_loss: bool,
    ) -> None:
        resampler, view = parts.resampler, parts.resampler.view
        wants_graphs = graphs.are_wanted(view.device)
        as_graphs = wants_graphs and _can_capture(resampler, settings, scales_loss)
        objective: Objective = parts.objective
        if settings.in_use(ADDITIONS):
            model = _with_additions(model, parts, settings, seed)
            objective = partial(shares_of_loss, parts.objective, settings)

        def batches(epoch: int) -> Iterator[Batch | BatchPlan]:
            model.train()
            take_shortcuts(model, settings, epoch, epochs)
            if resampler.data.experiment.architecture:  # the built-in ones have no dropout
                seed_torch(int(generator(seed, Chance.DROPOUT, epoch).integers(2**63)), view.device)
            parts.objective.begin_epoch(epoch)
            rng = generator(seed, Chance.EPOCH, epoch)
            if as_graphs:
                return resampler.orders(epoch, rng)
            transform = partial(_transformed, settings, generator(seed, Chance.MIXING, epoch))
            return view.source.ahead(map(transform, resampler.batches(epoch, rng)))

        def gradient(given: Batch | BatchPlan, scaler: GradScaler) -> Tensor:
            def scale_gradient(module: nn.Module, inputs: object, scores: Tensor) -> None:
                scores.register_hook(scaler.scale)

            batch = resampler.batch(given) if isinstance(given, BatchPlan) else given
            # The scale enters at the model's scores, so that a step needs to know nothing of it.
            with model.register_forward_hook(scale_gradient) if scales_loss else nullcontext():
                return parts.step(model, objective, batch)

        optimizer = new_optimizer(model.parameters(), settings, view.device if as_graphs else None)
        rates = scheduled_rates(settings, len(view.images), epochs)
        super().__init__(
            model, optimizer, epochs, batches, gradient, rates, scales_loss, settings.averaging
        )
        self.parts = parts
        if as_graphs:
            self.step = graphs.ReplayedStep(self.step, graphs.CudaRecorder())


def _can_capture(resampler: Shuffle, settings: SharedSettings, scales_loss: bool) -> bool:
    """Tell whether a step can be a CUDA graph, and warn of what prevents it."""
    obstacles = {
        "its resampler makes its batches": type(resampler).batches is not Shuffle.batches,
        "its data is streamed": resampler.view.source.streams,
        "its solver is not sgd": settings.solver != "sgd",
        "it is in float16": scales_loss,
    }
    causes = [cause for cause, holds in obstacles.items() if holds]
    causes += [f"{name} is on" for name in settings.in_use((*ADDITIONS, *SHORTCUTS))]
    if causes:
        graphs.warn_of_eager_steps(", ".join(causes))
    return not causes


def _with_additions(
    model: Any, parts: RecipeParts, settings: SharedSettings, seed: int
) -> WithAdditions:
    """A joint model keeps its projector. An FSCIL method replaces its rows, and needs none."""
    width, device = model.backbone.width, parts.resampler.view.device
    with seeded(int(generator(seed, Chance.ADDITIONS).integers(2**63))):
        turned_head = parts.upright.make_head(width) if settings.turns else None
        is_joint = isinstance(model, Classifier)
        projector = model.projector if is_joint else new_projector(width, settings.projector)
    return WithAdditions(model, projector, turned_head).to(device)


def _transformed(settings: SharedSettings, rng: np.random.Generator, batch: Batch) -> Batch:
    batch = mixed_with_itself(batch, settings.mixing, rng)
    return with_turns(batch, settings.turns) if settings.turns else batch
