"""Put a recipe's resampler, loss and step into the training loop."""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.amp.grad_scaler import GradScaler

from spaces import registry
from spaces.recipe import Recipe
from spaces.settings import Technique
from spaces.shared import SharedSettings
from trainers.engine import graphs
from trainers.engine.batches import Batch, BatchPlan
from trainers.engine.loop import Loop, cosine_rates
from trainers.engine.solvers import new_optimizer
from trainers.losses.cross_entropy import CrossEntropy, LossContext
from trainers.runtime.randomness import Chance, generator
from trainers.samplers.resampler import Shuffle, TrainingSet
from trainers.steps.step import Step, plain_step


@dataclass(frozen=True)
class RecipeParts:
    resampler: Shuffle
    objective: CrossEntropy
    step: Step


def build_parts(recipe: Recipe, data: TrainingSet, all_classes: int) -> RecipeParts:
    resampler = _built(recipe.part("resampling"), data) or Shuffle(data)
    is_effective = recipe.shared.class_counts == "effective"
    counts = resampler.effective_counts() if is_effective else resampler.real_counts
    on_device = torch.tensor(counts, dtype=torch.float32, device=data.view.device)
    epochs, smoothing = data.experiment.epochs, recipe.shared.label_smoothing
    objective = build_objective(recipe, LossContext(on_device, all_classes, epochs, smoothing))
    step = _built(recipe.part("optimizer"), data.base_classes) or plain_step
    return RecipeParts(resampler, objective, step)


def build_objective(recipe: Recipe, context: LossContext) -> CrossEntropy:
    return _built(recipe.part("reweighting"), context) or CrossEntropy(context)


def _built(settings: Technique | None, context: object) -> Any:
    return registry.find(settings.name).load()(settings, context) if settings else None


class Training(Loop[Any]):
    """Trains a classifier with a recipe's parts, by the shared solver on a cosine schedule."""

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
        is_planned = type(resampler).batches is Shuffle.batches and not view.source.streams
        can_capture = is_planned and settings.solver == "sgd" and not scales_loss
        as_graphs = can_capture and graphs.are_wanted(view.device)

        def batches(epoch: int) -> Iterator[Batch | BatchPlan]:
            model.train()
            if resampler.data.experiment.architecture:  # the built-in ones have no dropout
                torch.manual_seed(int(generator(seed, Chance.DROPOUT, epoch).integers(2**63)))
            parts.objective.begin_epoch(epoch)
            rng = generator(seed, Chance.EPOCH, epoch)
            if as_graphs:
                return resampler.orders(epoch, rng)
            return view.source.ahead(resampler.batches(epoch, rng))

        def gradient(given: Batch | BatchPlan, scaler: GradScaler) -> Tensor:
            def scale_gradient(module: nn.Module, inputs: object, scores: Tensor) -> None:
                scores.register_hook(scaler.scale)

            batch = resampler.batch(given) if isinstance(given, BatchPlan) else given
            # The scale enters at the model's scores, so that a step needs to know nothing of it.
            with model.register_forward_hook(scale_gradient) if scales_loss else nullcontext():
                return parts.step(model, parts.objective, batch)

        optimizer = new_optimizer(model.parameters(), settings, view.device if as_graphs else None)
        rates = cosine_rates(settings, len(view.images), epochs)
        super().__init__(model, optimizer, epochs, batches, gradient, rates, scales_loss)
        self.parts = parts
        if as_graphs:
            self.step = graphs.ReplayedStep(self.step, graphs.CudaRecorder())
