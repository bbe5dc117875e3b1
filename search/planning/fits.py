"""From a request for a fit to its draft: read the photos, time the backbones, plan the time."""

import time
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import count
from operator import attrgetter
from pathlib import Path
from typing import TypeVar

import numpy as np

from search.planning.capacity import count_fitting
from search.planning.climbing import Climb, Timed
from search.planning.fit_plan import (
    MIN_EPOCHS,
    PLANNED_SHARE,
    TUNINGS,
    least_seconds,
    tuning_seconds,
)
from search.planning.orchestrator import Draft, check_name
from search.planning.rule_order import asked_rule, positive_labels
from search.requests.base import as_list
from search.requests.durations import seconds_in
from search.requests.fit import FitRequest
from spaces.definitions import parse_definition
from spaces.errors import InputError
from spaces.experiment import CROSS_VALIDATION, Experiment
from spaces.fit import DEFAULT_BACKBONE, HEADS, FitBackbone, FitDefinition, FitOrder
from spaces.jobs import FOLDS, CrossValidation
from spaces.recipe import STANDARD, Recipe
from spaces.registry import BACKBONES
from spaces.space import Space
from spaces.study import DEFAULT_SEED
from storage.database import Database
from storage.studies import find_study
from trainers.data.catalog import find_dataset, load_dataset, locate
from trainers.data.check import check_images
from trainers.data.dataset import Dataset, rows_by_value
from trainers.data.fixes import fixed_manifest, relabelled_rows
from trainers.data.listing import as_text
from trainers.run.costs import COMMAND_START, FINETUNE_COST
from trainers.run.footprint import FROZEN_JOB_BYTES, memory_bytes
from trainers.run.preparation import data_options, define_experiment, say_findings
from trainers.run.start import Start, commits_of, locate_backbone, shared_settings
from trainers.run.stopwatch import Stopwatch, needs_child
from trainers.validation.folds import groups_of

T = TypeVar("T")
SMALLER_SIDES = (0.75, 0.5)  # of a backbone's own side
NEGLIGIBLE_SECONDS = 4.0  # not worth a poorer model
TIMING_SECONDS = 3.0  # to load and time a backbone once more
GUESS_ERROR = 2  # a fine-tuning may be this many times quicker than is guessed before timing it
LEAST_BATCH = 16


def draft_fit(
    db: Database, request: FitRequest, devices: Sequence[str], free_bytes: Callable[[], int | None]
) -> Draft:
    """Resume the fit of the same images and settings, or else draft one under a free name."""
    started = time.monotonic() - COMMAND_START
    names = as_list(request.backbone or ())
    fixes = tuple(map(locate, request.fixes or ()))
    order = FitOrder.checked(
        **request.values_for(FitOrder) | asked_rule(request) | {"fixes": fixes},
        dataset=locate(request.photos),
        backbones=tuple(dict.fromkeys(locate_backbone(str(name)) for name in names)),
        seconds=seconds_in(request.time),
    )
    stem = f"{as_text(Path(order.dataset).resolve().name)}-fit"
    numbered = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
    for name in numbered if request.name is None else [request.name]:
        root = find_study(db, check_name(name)) if db.has_tables() else None
        if not root:
            workers = max(1, count_fitting(len(devices), FROZEN_JOB_BYTES, free_bytes()))
            defined = _define(order, request, devices[:workers], free_bytes, started)
            return Draft(name, *defined)
        if root.sealed and root.is_open and request.name is None:
            continue
        stored = parse_definition(root.definition)
        place, refusal = {"dataset": order.dataset}, "exists with other settings"
        if isinstance(stored, FitDefinition) and stored.order.model_copy(update=place) == order:
            here = stored.experiment.model_copy(update=place)  # the images may have moved
            refusal = f"was started on other images than {order.dataset} has now"
            manifest = _with_fixes(order, here, request.data_folder)
            with suppress(InputError):
                dataset = find_dataset(here, request.data_folder, manifest)
                return Draft(name, stored.model_copy(update={"experiment": here}), dataset)
    raise InputError(f"{request.name!r} {refusal}. Give another --name.")


def _with_fixes(order: FitOrder, experiment: Experiment, data_root: Path | None) -> bytes | None:
    """List the images that the folder has now, under their corrected labels."""
    if not order.fixes:
        return None
    as_found = load_dataset(order.dataset, experiment, data_root)
    return fixed_manifest(as_found.manifest(False), order.fixes)


def _define(
    order: FitOrder,
    request: FitRequest,
    devices: Sequence[str],
    free_bytes: Callable[[], int | None],
    started: float,
) -> tuple[FitDefinition, Dataset]:
    if built_in := [name for name in order.backbones if name in BACKBONES]:
        raise InputError(
            f"{built_in[0]} is a built-in network without weights. `search fit` needs a pretrained "
            f"one, such as {DEFAULT_BACKBONE} or timm/resnet18.a1_in1k."
        )
    choices = order.model_dump(include=set(Experiment.model_fields) - {"dataset"})
    choices["pad"] = 0  # shifting a tile would cut off its edge
    choices |= {"one_task": True, "validation": CROSS_VALIDATION, "finetune": "none", "epochs": 0}
    names, data_root = order.backbones or [DEFAULT_BACKBONE], request.data_folder
    starts = [Start.of(choices | {"backbone": name}) for name in names]
    load = partial(load_dataset, order.dataset, data_options(starts[0].choices), data_root)
    dataset, decoding_seconds = _with_seconds(partial(load, may_download=True))
    check_images(dataset)
    say_findings(dataset)
    as_found = dataset.manifest(False)  # photos may be arriving
    manifest, relabelled = fixed_manifest(as_found, order.fixes), []
    if order.fixes:  # they may add a class, or empty one
        dataset = load(manifest=manifest)
        manifest = dataset.manifest(False)  # with the scenes that the new labels have joined
        relabelled = relabelled_rows(as_found, manifest, dataset.class_names)
    positive = positive_labels(order.positive, list(map(as_text, dataset.class_names)))

    @cache
    def starts_at(share: float) -> list[Start]:
        return starts if share == 1 else [start.shrunk(share) for start in starts]

    def time_backbone(start: Start) -> Timed:
        return _timed(order.dataset, start, data_root, devices, manifest)

    def time_by_name(backbone: str) -> Timed:
        return time_backbone(Start.of(choices | {"backbone": backbone}))

    def planned(timed: Sequence[Timed]) -> FitDefinition:
        return _with_all_heads(order, timed, len(devices), time.monotonic() - started)

    def timed_at(share: float) -> tuple[FitDefinition, list[Timed]]:
        timed = list(map(time_backbone, starts_at(share)))
        timed.sort(key=attrgetter("backbone.speeds.per_image"))
        return planned(timed), timed

    fit, timed = timed_at(1)
    shares = [] if order.image_size else list(SMALLER_SIDES)
    share = _affordable_share(fit, decoding_seconds, shares)
    while share < 1 and starts_at(share) == starts:  # some networks take only their own size
        shares.remove(share)
        share = _affordable_share(fit, decoding_seconds, shares)
    if share < 1:
        known = {"full_size_seconds": least_seconds(fit) / PLANNED_SHARE}
        known["reading_seconds"] = fit.reading_seconds  # at the new size it would include decoding
        fit, timed = timed_at(share)
        fit = fit.model_copy(update=known)
    elif not order.backbones:
        climb = Climb(planned, time_by_name, free_bytes, may_download=not request.dry_run)
        fit, timed = climb.up_from(timed[0])
    free = free_bytes()  # the backbones have taken some
    backbones = [_with_tuning_planned(fit, each, free) for each in timed]
    spent = time.monotonic() - started
    fit = fit.model_copy(update={"backbones": backbones, "preparing_seconds": spent})
    fit = fit.model_copy(update={"positive": positive, "relabelled": tuple(relabelled)})
    return _with_affordable_heads(fit), timed[0].dataset


def _with_seconds(work: Callable[[], T]) -> tuple[T, float]:
    started = time.monotonic()
    return work(), time.monotonic() - started


def _with_all_heads(
    order: FitOrder, timed: Sequence[Timed], workers: int, spent: float
) -> FitDefinition:
    dataset = timed[0].dataset
    groups, classes = groups_of(dataset.train), rows_by_value(dataset.train.labels)
    return FitDefinition.checked(
        seed=DEFAULT_SEED,
        experiment=timed[0].backbone.experiment,
        space=Space(dataset_defaults={}, fixed={}, changes={}),
        order=order,
        commits=commits_of(each.backbone.experiment for each in timed),
        backbones=[each.backbone for each in timed],
        class_names=tuple(map(as_text, dataset.class_names)),
        class_sizes=tuple(map(len, classes)),
        class_groups=tuple(len(np.unique(groups[rows])) for rows in classes),
        flip=dataset.defaults["flip"],
        workers=workers,
        heads=len(HEADS),
        preparing_seconds=spent,
        reading_seconds=min(each.reading_seconds for each in timed),
        feature_seconds=sum(ChainMap(*(each.feature_seconds for each in timed)).values()),
        full_size_seconds=None,
        all_heads_seconds=None,
        next_rung=None,
    )


def _first_affordable(seconds: Mapping[T, float], limit: float) -> T:
    """Return the first choice that keeps the time, or takes hardly longer than the quickest."""
    least = min(seconds.values())
    allowed = max(PLANNED_SHARE * limit, least / PLANNED_SHARE, least + NEGLIGIBLE_SECONDS)
    return next(choice for choice, needed in seconds.items() if needed <= allowed)


def _affordable_share(
    fit: FitDefinition, decoding_seconds: float, shares: Sequence[float]
) -> float:
    """Shrink only if one head is too much: pixels are worth more than further heads."""
    whole = least_seconds(fit.model_copy(update={"heads": 1}))
    again = decoding_seconds + TIMING_SECONDS * len(fit.backbones)
    shrunk = {s: whole + again - (1 - s**2) * fit.feature_seconds for s in shares}
    return _first_affordable({1.0: whole} | shrunk, fit.order.seconds)


def _with_affordable_heads(fit: FitDefinition) -> FitDefinition:
    counts = range(fit.heads, 0, -1)
    seconds = {n: least_seconds(fit.model_copy(update={"heads": n})) for n in counts}
    heads = _first_affordable(seconds, fit.order.seconds)
    needed = seconds[fit.heads] / PLANNED_SHARE if heads < fit.heads else None
    return fit.model_copy(update={"heads": heads, "all_heads_seconds": needed})


def _with_tuning_planned(fit: FitDefinition, timed: Timed, free_bytes: int | None) -> FitBackbone:
    """Time the fine-tunings, unless they are far out of reach."""

    def retraining_seconds(backbone: FitBackbone) -> float:
        tuning = tuning_seconds(fit, backbone, "lora", MIN_EPOCHS)
        return (least_seconds(fit) + tuning) / PLANNED_SHARE

    if timed.backbone.experiment.joined:
        return timed.backbone
    backbone = _within_memory(fit, timed.backbone, free_bytes)
    if retraining_seconds(backbone) <= GUESS_ERROR * fit.order.seconds:
        jobs = {how: fit.trials(backbone, how, MIN_EPOCHS)[0].finetuning(None) for how in TUNINGS}
        timings = timed.stopwatch.per_trained_image(jobs)
        speeds = backbone.speeds.model_copy(update={"per_trained_image": timings})
        backbone = backbone.model_copy(update={"speeds": speeds})
    return backbone.model_copy(update={"retraining_seconds": retraining_seconds(backbone)})


def _within_memory(
    fit: FitDefinition, backbone: FitBackbone, free_bytes: int | None
) -> FitBackbone:
    """Fine-tune in batches that memory holds, and plan for as many folds at once as it does."""
    job = fit.trials(backbone, "full", epochs=1)[0].finetuning(None)
    fitting = count_fitting(fit.workers, 0 if free_bytes is None else memory_bytes(job), free_bytes)
    batch = job.recipe().shared.batch_size
    if fitting < min(fit.workers, FOLDS) and batch > LEAST_BATCH:
        halved = {how: given | {"batch_size": batch // 2} for how, given in backbone.tuning.items()}
        return _within_memory(fit, backbone.model_copy(update={"tuning": halved}), free_bytes)
    if fitting < fit.workers:
        return backbone.model_copy(update={"tuning_workers": max(1, fitting)})
    return backbone


def _timed(
    location: str,
    start: Start,
    data_root: Path | None,
    devices: Sequence[str],
    manifest: bytes | None,
) -> Timed:
    options = data_options(start.choices)
    load = partial(load_dataset, location, options, data_root, manifest=manifest)
    dataset, reading_seconds = _with_seconds(load)
    experiment = define_experiment(location, dataset, **start.choices)
    trial = CrossValidation.of(Recipe.parse(STANDARD, {}), experiment=experiment, seed=DEFAULT_SEED)
    at_hand = load if needs_child(devices[0]) else lambda: dataset  # a child reads the cache
    stopwatch = Stopwatch(at_hand, trial, devices[0], devices.count(devices[0]))
    speeds, feature_seconds = stopwatch.frozen()
    guessed = dict.fromkeys(TUNINGS, FINETUNE_COST * speeds.per_image)

    def tuning(finetune: str) -> Experiment:
        return experiment.model_copy(update={"finetune": finetune})

    backbone = FitBackbone.checked(
        experiment=experiment,
        speeds=speeds.model_copy(update={"per_trained_image": guessed}),
        tuning={how: shared_settings(tuning(how), dataset.shared).to_params() for how in TUNINGS},
    )
    shared_out = {key: seconds / len(devices) for key, seconds in feature_seconds.items()}
    return Timed(dataset, stopwatch, backbone, reading_seconds, shared_out)
