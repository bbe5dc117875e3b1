"""What a fit found, in a few plain lines and two tables."""

import math
from collections.abc import Mapping

from search.records import Accuracy, ClassAccuracy, Trial
from search.render.formatting import Block, Grid, counted, percent
from search.results.fit import Validated, accuracy, best_of_each, choose, chosen_frozen, gain
from search.results.history import History
from search.results.results import StudyResults
from spaces.fit import LARGE_CLASS, FitDefinition
from spaces.jobs import FOLDS
from storage.schema import COMPLETE, FAIL

WEAKEST = 3
SCORES = {"balanced_acc": "accuracy", "large_acc": "large", "small_acc": "small"}
TUNINGS = {"none": "frozen", "lora": "with adapters (lora)", "full": "fully fine-tuned"}


def fit_blocks(history: History, fit: FitDefinition) -> list[Block]:
    lines = answer_lines(history, fit)
    return [*lines, candidate_grid(history)] if best_of_each(history) else [*lines]


def answer_lines(history: History, fit: FitDefinition) -> list[str]:
    if not (chosen := choose(best_of_each(history))):
        return ["No trial has a result."]
    lines = [f"Model: {describe(chosen)}.", _expected(chosen), *_classes(chosen, fit)]
    if history.is_settled():
        lines.append(_retraining(history, fit, chosen))
    if fit.full_size_seconds:
        lines.append(
            "To keep to the time, the images are smaller than the backbone's own size. Half the "
            "size can cost ten points. "
            f"The full size needs --time {as_time(fit.full_size_seconds)}."
        )
    if failed := sum(job.state == FAIL for job in history.competing()):
        lines.append(f'{counted(failed, "trial")} failed. "search trials" gives the causes.')
    return lines


def describe(trial: Validated) -> str:
    return (
        f"{trial.experiment.backbone} at {trial.experiment.image_size} pixels, {_tuning(trial)}, "
        f"with the head {trial.job.head_label}"
    )


def class_accuracies(trial: Validated, fit: FitDefinition) -> list[ClassAccuracy]:
    """List the classes, with the weakest first and the unmeasured ones last."""
    rows = [
        ClassAccuracy(name=name, images=len(marks), accuracy=own.value if own else None)
        for name, marks in zip(fit.class_names, trial.marks, strict=True)
        for own in [accuracy([marks])]
    ]
    return sorted(rows, key=lambda row: (row.accuracy is None, row.accuracy, -row.images))


def retraining_gain(history: History) -> Accuracy | None:
    """Return the best fine-tuning's accuracy minus the chosen frozen model's."""
    candidates, frozen = best_of_each(history), chosen_frozen(history)
    tuned = [own for own in candidates if not own.experiment.is_frozen]
    if not (tuned and frozen):
        return None
    chosen = choose(candidates)
    best = chosen if chosen in tuned else max(tuned, key=lambda own: own.overall.value)
    assert best
    return gain(best.marks, frozen.marks)


def candidate_grid(history: History) -> Grid:
    candidates = best_of_each(history)
    chosen = choose(candidates)
    grid = Grid(["backbone", "training", "head", *SCORES.values(), ""])
    for own in candidates:
        scores = (
            percent(part.value if part else None) for part in (own.overall, own.large, own.small)
        )
        grid.rows.append([*_names(own), *scores, "chosen" if own is chosen else ""])
    return grid


def head_grid(results: StudyResults, by_label: Mapping[str, Trial]) -> Grid:
    rows = results.history.competing()
    jobs = {
        (trial.study, trial.number): Validated(row)
        for row, trial in zip(rows, results.trials_of(rows), strict=True)
    }
    grid = Grid(["trial", "backbone", "training", "head", *SCORES.values(), "log loss", ""])
    for label, trial in by_label.items():
        own, loss = jobs[trial.study, trial.number], trial.metrics.get("log_loss")
        scores = [percent(trial.metrics.get(name)) for name in SCORES]
        scores.append(percent(None) if loss is None else f"{loss:.3f}")
        state = "" if trial.state == COMPLETE else trial.state
        note = ": ".join(filter(None, [state, trial.error]))
        grid.rows.append([label, *_names(own), *scores, note])
    return grid


def as_time(seconds: float) -> str:
    """Spell a time for --time, with room for a timing that comes out a little slower."""
    minutes = math.ceil(1.15 * seconds / 60)
    return f"{minutes}m" if minutes <= 180 else f"{math.ceil(minutes / 60)}h"


def _names(trial: Validated) -> list[str]:
    return [trial.experiment.backbone, _tuning(trial), trial.job.head_label]


def _tuning(trial: Validated) -> str:
    experiment = trial.experiment
    epochs = "" if experiment.is_frozen else f" for {counted(experiment.epochs, 'epoch')}"
    return TUNINGS[str(experiment.finetune)] + epochs


def _ranged(own: Accuracy) -> str:
    return f"{own.value:.1f}% ({own.low:.1f} to {own.high:.1f})"


def _expected(trial: Validated) -> str:
    line = f"Expected accuracy: {_ranged(trial.overall)}"
    if trial.large and trial.small:
        line += (
            f"; {_ranged(trial.large)} on classes of {LARGE_CLASS} images or more, and "
            f"{_ranged(trial.small)} on smaller ones"
        )
    return (
        f"{line}. Each class counts the same, and the 95% intervals are from {FOLDS}-fold "
        "cross-validation."
    )


def _classes(trial: Validated, fit: FitDefinition) -> list[str]:
    rows, lines = class_accuracies(trial, fit), []
    if weakest := [row for row in rows[:WEAKEST] if row.accuracy not in (None, 100)]:
        named = (
            f"{row.name} {row.accuracy:.0f}% ({counted(row.images, 'image')})" for row in weakest
        )
        lines.append(f"Weakest classes: {', '.join(named)}.")
    if unmeasured := [row.name for row in rows if row.accuracy is None]:
        lines.append(f"Not measured, as they have only one image: {', '.join(unmeasured)}.")
    return lines


def _retraining(history: History, fit: FitDefinition, chosen: Validated) -> str:
    adding = 'The command "search learn" adds classes and images without it.'
    if gained := retraining_gain(history):
        change = f"{gained.value:+.1f} points ({gained.low:+.1f} to {gained.high:+.1f})"
        if not chosen.experiment.is_frozen:
            return (
                f"Retraining the backbone was worth {change} over only adding the classes to it. "
                'So run "search fit" again when your classes change much.'
            )
        return f"Retraining the backbone was not worth it: it gave {change}. {adding}"
    if not all(job.spec["experiment"]["finetune"] == "none" for job in history.competing()):
        return f"Retraining the backbone failed. {adding}"
    if not chosen.can_be_beaten:
        return (
            f"Retraining the backbone was not tried: these images could not show a gain. {adding}"
        )
    needed = fit.backbone_of(chosen.experiment).retraining_seconds
    longer = as_time(max(needed, fit.order.seconds))
    size = f" --image-size {chosen.experiment.image_size}" if fit.full_size_seconds else ""
    return (
        f"Retraining the backbone was not tried: it needs --time {longer}{size} or more. {adding}"
    )
