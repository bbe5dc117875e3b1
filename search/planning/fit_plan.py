"""The stages of a fit, from cheap to dear: frozen heads, adapters, all weights, the final model."""

import math
from collections.abc import Sequence
from functools import partial

from search.planning.jobs import new_job
from search.planning.optuna_params import with_distributions
from search.planning.stage import PlannedStage
from search.results.fit import choose, chosen_frozen, complete_trials
from search.results.history import History
from spaces.experiment import Finetune
from spaces.fit import FitBackbone, FitDefinition
from spaces.jobs import FOLDS, CrossValidation
from spaces.settings import Params
from spaces.shared import SharedSettings
from spaces.stage import Purpose
from storage.new_job import NewJob
from storage.schema import SUPPORT, TRIAL
from trainers.run.costs import fit_seconds

PLANNED_SHARE = 0.9  # of the time; the rest is for heads, saving and error
MIN_EPOCHS, USUAL_EPOCHS, MAX_EPOCHS = 2, 5, 30
WANTED_STEPS = 150  # few images get more epochs


def fit_plan(fit: FitDefinition) -> list[PlannedStage]:
    trials = partial(PlannedStage, purpose=Purpose.FIT, samples=True, competes=True)
    frozen = trials(None, "frozen", jobs=partial(_frozen, fit))
    lora = trials("lora", "lora", jobs=partial(_tuned, fit, "lora"), after=(None,))
    full = trials("full", "full", jobs=partial(_tuned, fit, "full"), after=("lora",))
    final = PlannedStage(
        "final", "final", Purpose.FINAL, ("lora",), jobs=partial(_final, fit, full)
    )
    return [frozen, lora, full, final]


def tuning_seconds(
    fit: FitDefinition, backbone: FitBackbone, finetune: Finetune, epochs: int
) -> float:
    """Return the time to cross-validate a fine-tuning, and then to train it on all images."""
    trial, images = fit.trials(backbone, finetune, epochs)[0], sum(fit.class_sizes)
    one_fold = fit_seconds(trial.finetuning(0), images, backbone.seconds_per_image)
    final = fit_seconds(trial.finetuning(None), images, backbone.seconds_per_image)
    return math.ceil(FOLDS / (backbone.tuning_workers or fit.workers)) * one_fold + final


def wanted_epochs(fit: FitDefinition, backbone: FitBackbone, finetune: Finetune) -> int:
    batch = SharedSettings.from_params(backbone.tuning[finetune]).batch_size
    steps = math.ceil(sum(fit.class_sizes) / batch)
    return min(MAX_EPOCHS, max(USUAL_EPOCHS, math.ceil(WANTED_STEPS / steps)))


def _frozen(fit: FitDefinition, _: History) -> list[NewJob]:
    return _rows(fit, [trial for frozen in fit.backbones for trial in fit.trials(frozen, "none")])


def _tuned(fit: FitDefinition, finetune: Finetune, history: History) -> list[NewJob] | None:
    """Fine-tune the chosen backbone for as many epochs as the time that is left allows."""
    trials = complete_trials(history)
    frozen, leader = chosen_frozen(trials), choose(trials)
    if not (frozen and leader and leader.can_be_beaten):
        return None
    backbone = fit.backbone_of(frozen.experiment)
    left = PLANNED_SHARE * fit.order.seconds - fit.preparing_seconds - history.seconds_worked()
    for epochs in range(wanted_epochs(fit, backbone, finetune), MIN_EPOCHS - 1, -1):
        if tuning_seconds(fit, backbone, finetune, epochs) <= left:
            return _rows(fit, fit.trials(backbone, finetune, epochs))
    return None


def _final(fit: FitDefinition, full: PlannedStage, history: History) -> list[NewJob] | None:
    if not history.has(full) and full.jobs(history):
        return None  # that comes first
    chosen = choose(complete_trials(history))
    if not chosen or chosen.experiment.is_frozen:
        return None
    return [new_job(fit, SUPPORT, chosen.job.finetuning(None))]


def _rows(fit: FitDefinition, trials: Sequence[CrossValidation]) -> list[NewJob]:
    shown: list[Params] = [
        {"backbone": job.experiment.backbone, "head": job.head_label} for job in trials
    ]
    described = zip(trials, with_distributions(shown, {}), strict=True)
    return [new_job(fit, TRIAL, job, searched) for job, searched in described]
