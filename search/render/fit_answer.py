"""What a fit found: a few plain sentences, its tables and its figure."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

from search.records import ClassAccuracy
from search.render import advice
from search.render.answer import Answer, Missing, Plot, Section
from search.render.formatting import CLASSES_LISTED, counted, number, percent, ranged, some_of
from search.render.recall_figure import recall_trade_off
from search.render.review_sections import REVIEW_SECTIONS
from search.render.rule_sentences import rule_findings
from search.render.style import COLOURS, panels, points
from search.render.subject import Subject
from search.render.table import Cell, Table
from search.render.trial_tables import trial_label, trouble
from search.results.fit import (
    FitTrial,
    best_of_each,
    chosen_for_tuning,
    complete_trials,
    retraining_gain,
)
from search.results.fit_review import review_of, with_files
from search.results.history import History
from search.results.pairing import paired
from search.results.results import StudyResults, read_results
from search.results.rule import decision_rule
from spaces.errors import InputError
from spaces.experiment import NO_GROUPS, Experiment
from spaces.fit import LARGE_CLASS, FitDefinition
from spaces.jobs import FOLDS, CrossValidation
from storage.schema import FAIL

WEAKEST, CLASSES_NAMED = 3, 5
SCORES = {"balanced_acc": "accuracy", "large_acc": "large", "small_acc": "small"}
TUNINGS = {"none": "frozen", "lora": "with adapters (lora)", "full": "fully fine-tuned"}
PROTOCOL = (
    f"The images of one scene form a group, and each class's groups are dealt into {FOLDS} folds. "
    "Each fold is scored by a model that was fitted and chosen on the others. The saved model is "
    "fitted on all of them."
)


def fit_answer(subject: Subject) -> Answer[Subject]:
    try:
        findings = list(_findings(subject, *_chosen(subject)))
        tables, next_steps = [candidates(subject)], list(_advice(subject, *_chosen(subject)))
    except Missing:
        findings, tables, next_steps = ["No trial has a result."], [], []
    return Answer(
        subject=subject,
        findings=findings,
        tables=tables,
        differences=partial(_against, subject),
        advice=next_steps,
        sections=FIT_SECTIONS,
        protocol={"Protocol": PROTOCOL},
    )


def _findings(subject: Subject, chosen: FitTrial, fit: FitDefinition) -> Iterator[str]:
    history = subject.results.history
    experiment = chosen.experiment
    yield (
        f"Model: {experiment.backbone} at {experiment.image_size} pixels, {_tuning(experiment)}, "
        f"with the head {chosen.job.head_label}."
    )
    classes = subject.review.classes
    yield _expected(chosen, classes)
    if rule := decision_rule(history):
        yield from rule_findings(rule, experiment)
    if chosen.marks.unconfirmed.any():
        yield advice.on_corrections(has_rule=bool(rule))
    if any(row.groups != row.images for row in classes):
        yield _groups(classes, int(chosen.marks.groups.max()) + 1)
    if weakest := [c for c in classes[:WEAKEST] if c.accuracy not in (None, 100)]:
        named = (f"{c.name} {c.accuracy:.0f}% ({counted(c.images, 'image')})" for c in weakest)
        yield f"Weakest classes: {', '.join(named)}."
    unmeasured = [row for row in classes if row.accuracy is None]
    if unmeasured and chosen.overall:
        what = "image" if all(row.images == 1 for row in unmeasured) else "scene to train on"
        names = some_of([row.name for row in unmeasured], CLASSES_LISTED)
        yield f"Not measured, as they have only one {what}: {names}."
    if history.is_settled():
        yield _retraining(history, fit, chosen)
    yield from savings(fit)
    if failed := sum(job.state == FAIL for job in history.competing()):
        yield f'{counted(failed, "trial")} failed. "search trials" gives the causes.'


def _against(subject: Subject) -> list[str]:
    if subject.against is None:
        return []
    rival = read_results(subject.results.db, subject.against)
    if not rival.is_fit:
        raise InputError(f"A fit goes --against another fit, and {rival.name!r} is not one.")
    reviews = []
    for results in (subject.results, rival):
        reviews.append(with_files(review_of(results, results.chosen_by_fit()), results))
        if not reviews[-1].files:
            raise InputError(
                f"{results.name!r} has no list of its image files, so they cannot be paired. Save "
                "both models, and give them to `search evaluate --against`."
            )
    return list(advice.on_rival(paired(reviews[0], reviews[1], rival.name)))


def _advice(subject: Subject, chosen: FitTrial, fit: FitDefinition) -> Iterator[str]:
    if not (chosen.overall and subject.results.history.is_settled()):
        return
    yield from advice.on_labels(subject.review)
    yield from advice.on_photos(subject.review, "Add photos of other scenes to the small classes")
    yield from advice.on_likeness(subject.review)
    yield _more_time(subject.results.history, fit, chosen)


def _more_time(history: History, fit: FitDefinition, chosen: FitTrial) -> str:
    if not chosen.can_be_beaten:
        return "More time would not help: these images could not show a better model."
    if fit.full_size_seconds:
        needed = as_time(fit.full_size_seconds)
        return (
            f"More time would probably help: with --time {needed}, it need not shrink the images."
        )
    if fit.next_rung:
        needed = as_time(fit.next_rung[1])
        return f"More time may help: with --time {needed}, it tries a larger backbone."
    if not (single := chosen_for_tuning(complete_trials(history))):
        return "More time is unlikely to help: joined backbones stay frozen."
    if not retraining_gain(history):
        if _has_retrained(history):
            return "Whether more time would help is unknown, since retraining the backbone failed."
        needed = as_time(_retraining_seconds(fit, single))
        return f"More time may help: with --time {needed}, it also tries retraining the backbone."
    if fit.preparing_seconds + history.seconds_worked() < fit.order.seconds / 2:
        return "More time is unlikely to help: the fit needed under half of what it had."
    if chosen.experiment.is_frozen:
        return "More time is unlikely to help: retraining the backbone gained no more than noise."
    return "More time may help: retraining the backbone gained, and may gain more in more epochs."


def _has_retrained(history: History) -> bool:
    return any(job.spec["experiment"]["finetune"] != "none" for job in history.competing())


def _retraining_seconds(fit: FitDefinition, chosen: FitTrial) -> float:
    return max(fit.backbone_of(chosen.experiment).retraining_seconds, fit.order.seconds)


def savings(fit: FitDefinition) -> Iterator[str]:
    """Say what the plan has given up for the time."""
    if fit.next_rung:
        backbone, seconds = fit.next_rung
        yield f"With --time {as_time(seconds)}, it would also try the larger {backbone}."
    if fit.all_heads_seconds:
        yield (
            f"To keep to the time, it tries only {counted(fit.heads, 'head')}. "
            f"All of them need --time {as_time(fit.all_heads_seconds)}."
        )
    if fit.full_size_seconds:
        yield (
            "To keep to the time, the images are smaller than the backbone's own size. Half the "
            "size can cost ten points. "
            f"The full size needs --time {as_time(fit.full_size_seconds)}."
        )


def _expected(chosen: FitTrial, classes: Sequence[ClassAccuracy]) -> str:
    if not chosen.overall:
        return (
            "There is no estimate, and the model's scores are not calibrated: no class has a "
            "second scene that could be held out. Add photos of other objects or occasions. If "
            "these do show different scenes, give --groups none."
        )
    expected = f"Expected accuracy: {ranged(chosen.overall)}"
    if (measured := sum(row.accuracy is not None for row in classes)) < len(classes):
        expected += f" on {measured} of the {len(classes)} classes"
    if chosen.large and chosen.small:
        expected += (
            f"; {ranged(chosen.large)} on classes of {LARGE_CLASS} scenes or more, and "
            f"{ranged(chosen.small)} on smaller ones"
        )
    scope = "That is for new scenes, with each class counting the same"
    if chosen.experiment.groups == NO_GROUPS:
        scope = "Each class counts the same, and any near copies make that too high"
    return f"{expected}. {scope}. The 95% intervals are from {FOLDS}-fold cross-validation."


def _groups(classes: Sequence[ClassAccuracy], total: int) -> str:
    by_class = [f"{c.name} {c.groups}" for c in sorted(classes, key=lambda c: c.groups or 0)]
    return (
        f"The {sum(c.images for c in classes)} images form {counted(total, 'group')}, each of one "
        f"scene and held out whole. Groups by class: {some_of(by_class, CLASSES_LISTED)}."
    )


def _retraining(history: History, fit: FitDefinition, chosen: FitTrial) -> str:
    adding = 'The command "search learn" adds classes and images without it.'
    if gained := retraining_gain(history):
        change = f"{gained.value:+.1f} points ({gained.low:+.1f} to {gained.high:+.1f})"
        if not chosen.experiment.is_frozen and gained.low <= 0:
            return f"Retraining the backbone gave {change}. It is kept, but that may be luck."
        if not chosen.experiment.is_frozen:
            return (
                f"Retraining the backbone was worth {change} over only adding the classes to it. "
                'So run "search fit" again when your classes change much.'
            )
        return f"Retraining the backbone was not worth it: it gave {change}. {adding}"
    if _has_retrained(history):
        return f"Retraining the backbone failed. {adding}"
    if not chosen.can_be_beaten:
        return (
            f"Retraining the backbone was not tried: these images could not show a gain. {adding}"
        )
    if not (single := chosen_for_tuning(complete_trials(history))):
        return f"Retraining was not tried: joined backbones stay frozen. {adding}"
    longer = as_time(_retraining_seconds(fit, single))
    size = f" --image-size {chosen.experiment.image_size}" if fit.full_size_seconds else ""
    return (
        f"Retraining the backbone was not tried: it needs --time {longer}{size} or more. {adding}"
    )


def as_time(seconds: float) -> str:
    """Spell a time for --time, with room for a timing that comes out a little slower."""
    minutes = math.ceil(1.15 * seconds / 60)
    return f"{minutes}m" if minutes <= 180 else f"{math.ceil(minutes / 60)}h"


def candidates(subject: Subject) -> Table:
    chosen, rows = _chosen(subject)[0], []
    for trial in best_of_each(complete_trials(subject.results.history)):
        shares = zip(SCORES.values(), (trial.overall, trial.large, trial.small), strict=True)
        scores = {name: percent(share.value if share else None) for name, share in shares}
        rows.append(_names(trial.job) | scores | {"": "chosen" if trial.row is chosen.row else ""})
    return Table.of(
        rows,
        "The best head on each backbone, from cheap to dear, with its accuracy in %. A dearer one "
        f"is chosen only if it is better by more than noise. Large classes have {LARGE_CLASS} "
        "scenes or more. These scores made the choice, so they may be above the expected accuracy.",
    )


def head_table(results: StudyResults) -> Table:
    rows = [
        {
            "trial": trial_label(results, trial),
            **_names(CrossValidation.from_stored(job.spec)),
            **{name: percent(trial.metrics.get(metric)) for metric, name in SCORES.items()},
            "log loss": number(trial.metrics.get("log_loss"), ".3f"),
            "": trouble(trial),
        }
        for job, trial in zip(results.jobs, results.trials, strict=True)
    ]
    return Table.of(rows, "Every head that was tried. On each backbone, the least log loss wins.")


def _trials(subject: Subject) -> Table:
    _chosen(subject)
    return head_table(subject.results)


def _by_size(subject: Subject) -> Plot:
    classes = subject.review.classes
    measured = [
        (c.groups, c.recall.value, c.recall.low, c.recall.high) for c in classes if c.recall
    ]
    if not measured:
        raise Missing("No image could be held out.")
    figure, (axes,) = panels(1, 1, 3.6)
    scenes, recalls, lows, highs = zip(*measured, strict=True)
    axes.vlines(scenes, lows, highs, color=COLOURS[0], alpha=0.2)
    axes.plot(scenes, recalls, **points(0))
    named: list[tuple[int, float]] = []
    for row in classes[:CLASSES_NAMED]:
        if row.accuracy is None or row.accuracy == 100:
            break
        size = row.groups or row.images
        if not any(0.6 < size / x < 1.6 and abs(row.accuracy - y) < 5 for x, y in named):
            named.append((size, row.accuracy))
            axes.annotate(row.name, named[-1], (6, -3), textcoords="offset points")
    axes.set(xscale="log", xlabel="Scenes of the class", ylabel="Recall (%)", ylim=(-4, 104))
    sizes = [n for n in (2, 5, 10, 20, 50, 100, 200, 500) if n <= 2 * max(scenes)]
    sizes += [10**power for power in range(3, len(str(max(scenes))))]
    axes.set_xticks(sizes, list(map(str, sizes)))
    axes.minorticks_off()
    return Plot(
        "Each class's recall with its 95% interval. Where small classes lie low, more scenes of "
        "them help most.",
        figure,
    )


FIT_SECTIONS = (
    Section("false-alarms", "Recall and false alarms", recall_trade_off),
    *REVIEW_SECTIONS,
    Section("sizes", "Recall by class size", _by_size),
    Section("candidates", "Candidates", candidates),
    Section("trials", "Trials", _trials),
)


def _chosen(subject: Subject) -> tuple[FitTrial, FitDefinition]:
    assert isinstance(subject.study, FitDefinition)
    return subject.chosen_by_fit, subject.study


def _names(job: CrossValidation) -> dict[str, Cell]:
    experiment = job.experiment
    return {
        "backbone": experiment.backbone,
        "training": _tuning(experiment),
        "head": job.head_label,
    }


def _tuning(experiment: Experiment) -> str:
    epochs = "" if experiment.is_frozen else f" for {counted(experiment.epochs, 'epoch')}"
    return TUNINGS[str(experiment.finetune)] + epochs + (" with flips" if experiment.flip else "")
