"""From a request for a fit to its draft: read the photos, time the backbones, choose the size."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from operator import attrgetter
from pathlib import Path

import numpy as np

from search.planning.capacity import count_fitting
from search.planning.fit_plan import MIN_EPOCHS, PLANNED_SHARE, tuning_seconds
from search.planning.orchestrator import Draft, check_name
from search.requests.base import as_list
from search.requests.durations import seconds_in
from search.requests.fit import FitRequest
from spaces.definitions import parse_definition
from spaces.errors import InputError
from spaces.experiment import CROSS_VALIDATION, Experiment
from spaces.fit import DEFAULT_BACKBONE, FitBackbone, FitDefinition, FitOrder
from spaces.jobs import FOLDS, CrossValidation
from spaces.recipe import STANDARD, Recipe
from spaces.registry import BACKBONES
from spaces.space import Space
from spaces.study import DEFAULT_SEED
from storage.database import Database
from storage.studies import find_study
from trainers.data.catalog import find_dataset, load_dataset, locate
from trainers.data.check import check_images
from trainers.data.dataset import Dataset
from trainers.data.listing import as_text
from trainers.engine.hardware import training_on
from trainers.run.footprint import FROZEN_JOB_BYTES, memory_bytes
from trainers.run.preparation import data_options, define_experiment, say_findings
from trainers.run.probe import Probe
from trainers.run.start import Start, locate_backbone, shared_settings

SIZE_SHARES = (1, 0.75, 0.5)  # of a backbone's own side
LEAST_BATCH = 16


@dataclass(frozen=True)
class _Timed:
    dataset: Dataset
    backbone: FitBackbone
    seconds: float  # for the features that are not cached yet, with all workers


def draft_fit(
    db: Database, request: FitRequest, devices: Sequence[str], free_bytes: Callable[[], int | None]
) -> Draft:
    """Resume the fit of the same images and settings, or else draft one under a free name."""
    started, names = time.monotonic(), as_list(request.backbone or DEFAULT_BACKBONE)
    order = FitOrder.checked(
        **request.values_for(FitOrder),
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
            fit, dataset = _define(order, request.data_folder, devices[:workers], started)
            free = free_bytes()  # the backbones have taken some
            backbones = [_planned(fit, backbone, free) for backbone in fit.backbones]
            return Draft(name, fit.model_copy(update={"backbones": backbones}), dataset)
        if root.sealed and root.is_open and request.name is None:
            continue
        stored = parse_definition(root.definition)
        place, refusal = {"dataset": order.dataset}, "exists with other settings"
        if isinstance(stored, FitDefinition) and stored.order.model_copy(update=place) == order:
            here = stored.experiment.model_copy(update=place)  # the images may have moved
            refusal = f"was started on other images than {order.dataset} has now"
            with suppress(InputError):
                dataset = find_dataset(here, request.data_folder)
                return Draft(name, stored.model_copy(update={"experiment": here}), dataset)
    raise InputError(f"{request.name!r} {refusal}. Give another --name.")


def _define(
    order: FitOrder, data_root: Path | None, devices: Sequence[str], started: float
) -> tuple[FitDefinition, Dataset]:
    if built_in := [name for name in order.backbones if name in BACKBONES]:
        raise InputError(
            f"{built_in[0]} is a built-in network without weights. `search fit` needs a pretrained "
            f"one, such as {DEFAULT_BACKBONE} or timm/resnet18.a1_in1k."
        )
    choices = order.model_dump(include=set(Experiment.model_fields) - {"dataset"})
    choices["pad"] = 0  # shifting a tile would cut off its edge
    choices |= {"one_task": True, "validation": CROSS_VALIDATION, "finetune": "none", "epochs": 0}
    starts = [Start.of(choices | {"backbone": name}) for name in order.backbones]
    dataset = load_dataset(order.dataset, data_options(starts[0].choices), data_root, True)
    check_images(dataset)
    say_findings(dataset)

    def timed_at(share: float) -> list[_Timed]:
        manifest = dataset.manifest(False)  # photos may be arriving
        return [
            _timed(order.dataset, start, share, data_root, devices, manifest) for start in starts
        ]

    timed = timed_at(1)
    needed, spent = sum(each.seconds for each in timed), time.monotonic() - started
    allowed = max(PLANNED_SHARE * order.seconds - spent, (1 - PLANNED_SHARE) * order.seconds)
    share = next((s for s in SIZE_SHARES if s**2 * needed <= allowed), SIZE_SHARES[-1])
    is_shrunk = share < 1 and not order.image_size
    timed = sorted(
        timed_at(share) if is_shrunk else timed, key=attrgetter("backbone.seconds_per_image")
    )
    definition = FitDefinition.checked(
        seed=DEFAULT_SEED,
        experiment=timed[0].backbone.experiment,
        space=Space(dataset_defaults={}, fixed={}, changes={}),
        order=order,
        backbones=[each.backbone for each in timed],
        class_names=tuple(map(as_text, dataset.class_names)),
        class_sizes=tuple(np.bincount(dataset.train.labels).tolist()),
        flip=dataset.defaults["flip"],
        workers=len(devices),
        preparing_seconds=time.monotonic() - started,
        feature_seconds=sum(each.seconds for each in timed),
        full_size_seconds=(spent + needed) / PLANNED_SHARE if is_shrunk else None,
    )
    return definition, timed[0].dataset


def _planned(fit: FitDefinition, backbone: FitBackbone, free_bytes: int | None) -> FitBackbone:
    """Fine-tune in batches that memory holds, and plan for as many folds at once as it does."""
    job = fit.trials(backbone, "full", epochs=1)[0].finetuning(None)
    fitting = count_fitting(fit.workers, 0 if free_bytes is None else memory_bytes(job), free_bytes)
    batch = job.recipe().shared.batch_size
    if fitting < min(fit.workers, FOLDS) and batch > LEAST_BATCH:
        halved = {how: given | {"batch_size": batch // 2} for how, given in backbone.tuning.items()}
        return _planned(fit, backbone.model_copy(update={"tuning": halved}), free_bytes)
    if fitting < fit.workers:
        backbone = backbone.model_copy(update={"tuning_workers": max(1, fitting)})
    frozen = fit.preparing_seconds + fit.feature_seconds
    seconds = (frozen + tuning_seconds(fit, backbone, "lora", MIN_EPOCHS)) / PLANNED_SHARE
    return backbone.model_copy(update={"retraining_seconds": seconds})


def _timed(
    location: str,
    start: Start,
    share: float,
    data_root: Path | None,
    devices: Sequence[str],
    manifest: bytes | None,
) -> _Timed:
    assert start.published
    side = start.choices["image_size"]
    choices = start.choices | {
        "image_size": side if share == 1 else start.published.fitting_side(share * side)
    }
    dataset = load_dataset(location, data_options(choices), data_root, manifest=manifest)
    experiment = define_experiment(location, dataset, **choices)
    sharing = devices.count(devices[0])  # workers that slow each other down
    trial = CrossValidation.of(Recipe.parse(STANDARD, {}), experiment=experiment, seed=DEFAULT_SEED)
    with training_on(devices[0], threads=sharing):
        probe = Probe(dataset, trial, devices[0])
        seconds, uncached_seconds = probe.seconds_per_image, probe.seconds(trial)

    def tuning(finetune: str) -> Experiment:
        return experiment.model_copy(update={"finetune": finetune})

    backbone = FitBackbone.checked(
        experiment=experiment,
        seconds_per_image=seconds * sharing,
        tuning={
            f: shared_settings(tuning(f), dataset.shared).to_params() for f in ("lora", "full")
        },
    )
    return _Timed(dataset, backbone, uncached_seconds * sharing / len(devices))
