"""Zhou et al., "ImbSAM", ICCV 2023: sharpness-aware minimisation for the tail classes alone.

ε = ρ·∇L_tail(θ)/‖∇L_tail(θ)‖,  g = ∇L_head(θ) + κ·∇L_tail(θ + ε).
κ is `tail_weight`. It is 2 in the authors' code, so ImbSAM also reweights.
"""

from torch import Tensor, nn

from spaces.optimizer import ImbSamSettings
from trainers.engine.batches import Batch
from trainers.steps.sam import gradients_of, perturbed
from trainers.steps.step import Objective, plain_step


class ImbSam:
    def __init__(self, settings: ImbSamSettings, base_classes: int) -> None:
        self.settings, self.base_classes = settings, base_classes

    def __call__(self, model: nn.Module, objective: Objective, batch: Batch) -> Tensor:
        if not batch.has_tail:  # then ε = 0 and L_tail = 0
            return plain_step(model, objective, batch)

        is_tail = batch.targets.at_least(self.base_classes)
        shares = objective(model(batch.images), batch.targets)
        ascent = gradients_of((shares * is_tail).sum(), model, retain_graph=True)
        (shares * ~is_tail).sum().backward()
        with perturbed(model, ascent, self.settings):
            # The whole batch again, so that BatchNorm sees the same statistics.
            tail_loss = (objective(model(batch.images), batch.targets) * is_tail).sum()
            (self.settings.tail_weight * tail_loss).backward()
        return shares.sum().detach()
