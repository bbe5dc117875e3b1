"""The stages of a fit, from cheap to dear: frozen heads, adapters, all weights, the final model."""

import math
from collections.abc import Sequence
from functools import partial

from search.planning.jobs import new_job
from search.planning.optuna_params import with_distributions
from search.planning.stage import PlannedStage
from search.records import FitStage
from search.results.fit import choose, chosen_for_tuning, complete_trials
from search.results.history import History
from spaces.experiment import Finetune
from spaces.fit import FitBackbone, FitDefinition
from spaces.jobs import FOLDS, CrossValidation
from spaces.settings import Params
from spaces.shared import SharedSettings
from spaces.stage import Purpose
from storage.new_job import NewJob
from storage.schema import SUPPORT, TRIAL
from trainers.run.costs import WORKER_START, fit_seconds, saving_seconds

PLANNED_SHARE = 0.9  # of the time; the rest is for error
MIN_EPOCHS, USUAL_EPOCHS, MAX_EPOCHS = 2, 5, 30
TUNINGS: tuple[Finetune, ...] = ("lora", "full")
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


def least_seconds(fit: FitDefinition) -> float:
    """Return the time of the whole command, if it fine-tunes nothing."""
    return fit.preparing_seconds + _frozen_seconds(fit) + _saving_seconds(fit)


def tuning_seconds(
    fit: FitDefinition, backbone: FitBackbone, finetune: Finetune, epochs: int
) -> float:
    """Return the time to cross-validate a fine-tuning, and then to train it on all images."""
    trials = fit.trials(backbone, finetune, epochs)
    final = fit_seconds(trials[0].finetuning(None), fit, backbone.speeds)
    return _validating_seconds(fit, backbone, trials) + final


def forecast(fit: FitDefinition, history: History) -> list[FitStage]:
    """List the stages that are left, if each fine-tuning that has the time is tried and wins."""
    frozen, *tunings, final = fit_plan(fit)
    backbone, left, stages = fit.backbones[0], _seconds_left(fit, history), []
    if not history.has_finished(frozen):
        trials = [trial for each in fit.backbones for trial in fit.trials(each, "none")]
        stages.append(_described(frozen.label, trials, 0, _frozen_seconds(fit)))
        left -= stages[-1].seconds
    last = None
    for stage, finetune in zip(tunings, TUNINGS, strict=True):
        is_due = not history.studies or (history.root.is_open and not history.has_finished(stage))
        if not (is_due and (epochs := _affordable_epochs(fit, backbone, finetune, left))):
            continue
        trials = fit.trials(backbone, finetune, epochs)
        seconds, last = _validating_seconds(fit, backbone, trials), trials[0].finetuning(None)
        stages.append(_described(stage.label, trials, FOLDS, seconds))
        left -= seconds
    if last:
        seconds = fit_seconds(last, fit, backbone.speeds)
        epochs = last.experiment.epochs
        stages.append(
            FitStage(stage=final.label, trials=0, trainings=1, seconds=seconds, epochs=epochs)
        )
    return [*stages, FitStage(stage="saving", trials=0, trainings=0, seconds=_saving_seconds(fit))]


def _described(
    label: str, trials: Sequence[CrossValidation], trainings: int, seconds: float
) -> FitStage:
    return FitStage(
        stage=label,
        trials=len(trials),
        trainings=trainings,
        seconds=seconds,
        epochs=trials[0].experiment.epochs,
        heads=tuple(dict.fromkeys(trial.head_label for trial in trials)),
    )


def _frozen_seconds(fit: FitDefinition) -> float:
    heads = sum(_heads_seconds(fit, each, fit.trials(each, "none")) for each in fit.backbones)
    return WORKER_START + fit.reading_seconds + fit.feature_seconds + heads


def _heads_seconds(
    fit: FitDefinition, backbone: FitBackbone, trials: Sequence[CrossValidation]
) -> float:
    seconds = [fit_seconds(trial, fit, backbone.speeds) for trial in trials]
    return max(*seconds, sum(seconds) / fit.workers)


def _validating_seconds(
    fit: FitDefinition, backbone: FitBackbone, trials: Sequence[CrossValidation]
) -> float:
    """Return the time to fine-tune without each fold, and to try the heads on those."""
    one_fold = fit_seconds(trials[0].finetuning(0), fit, backbone.speeds)
    rounds = math.ceil(FOLDS / (backbone.tuning_workers or fit.workers))
    return rounds * one_fold + _heads_seconds(fit, backbone, trials)


def _saving_seconds(fit: FitDefinition) -> float:
    """Allow for the dearest head to win."""
    return fit.reading_seconds + max(
        saving_seconds(trial, fit, backbone.speeds)
        for backbone in fit.backbones
        for trial in fit.trials(backbone, "none")
    )


def _seconds_left(fit: FitDefinition, history: History) -> float:
    spoken_for = fit.preparing_seconds + history.seconds_worked() + _saving_seconds(fit)
    return PLANNED_SHARE * fit.order.seconds - spoken_for


def _affordable_epochs(
    fit: FitDefinition, backbone: FitBackbone, finetune: Finetune, seconds: float
) -> int | None:
    if backbone.experiment.joined:
        return None
    budgets = range(wanted_epochs(fit, backbone, finetune), MIN_EPOCHS - 1, -1)
    return next((n for n in budgets if tuning_seconds(fit, backbone, finetune, n) <= seconds), None)


def wanted_epochs(fit: FitDefinition, backbone: FitBackbone, finetune: Finetune) -> int:
    batch = SharedSettings.from_params(backbone.tuning[finetune]).batch_size
    steps = math.ceil(sum(fit.class_sizes) / batch)
    return min(MAX_EPOCHS, max(USUAL_EPOCHS, math.ceil(WANTED_STEPS / steps)))


def _frozen(fit: FitDefinition, _: History) -> list[NewJob]:
    return _rows(fit, [trial for frozen in fit.backbones for trial in fit.trials(frozen, "none")])


def _tuned(fit: FitDefinition, finetune: Finetune, history: History) -> list[NewJob] | None:
    """Fine-tune the chosen backbone for as many epochs as the time that is left allows."""
    trials = complete_trials(history)
    frozen, leader = chosen_for_tuning(trials), choose(trials)
    if not (frozen and leader and leader.can_be_beaten):
        return None
    backbone = fit.backbone_of(frozen.experiment)
    epochs = _affordable_epochs(fit, backbone, finetune, _seconds_left(fit, history))
    return _rows(fit, fit.trials(backbone, finetune, epochs)) if epochs else None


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
