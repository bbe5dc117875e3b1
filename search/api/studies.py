"""The public functions. `storage` is a database URL; the default is as on the command line."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from search.analysis.results import read_results
from search.analysis.status import read_statuses
from search.records import Best, Prediction, StudyStatus, Trial
from spaces.errors import InputError
from spaces.experiment import JointData, Precision, Validation, choices_in
from spaces.study import DEFAULT_OBJECTIVE, DEFAULT_SEED, DEFAULT_TRIALS, Objective
from storage.database import Database


def start(
    taxonomy: str | None = None,
    *,
    method: str | None = None,
    name: str | None = None,
    dataset: str | os.PathLike[str] = "digits",
    backbone: str | None = None,
    epochs: int | None = None,
    trials: int = DEFAULT_TRIALS,
    trials_per_method: int | None = None,
    head: bool = True,
    seed: int = DEFAULT_SEED,
    objective: Objective = DEFAULT_OBJECTIVE,
    validation: Validation | None = None,
    joint_data: JointData = "nine-tenths",
    precision: Precision = "mixed",
    settings: Mapping[str, bool | int | float | str] | None = None,
    ranges: Mapping[str, Mapping[str, object]] | None = None,
    workers: int | None = None,
    device: str = "auto",
    storage: str | None = None,
    data_root: str | os.PathLike[str] | None = None,
    weights: str | os.PathLike[str] | None = None,
    image_size: int | None = None,
    flip: bool | None = None,
    shots: int | None = None,
    ways: int | None = None,
    base_classes: int | None = None,
    new_classes: Sequence[str] | None = None,
    split_seed: int | None = None,
    skip_bad: bool = False,
    halving: bool = False,
) -> StudyStatus:
    """Create a study, or resume the same one, and return when it has finished.

    The arguments are the flags of `search start`. `settings` and `ranges` are an experiment
    file's `[set]` and `[ranges]`. With `workers=0` the study is only queued.

    Raises:
        InputError: An argument or the dataset is wrong. Nothing was stored.
        StorageError: The database cannot be used.
        WorkerError: This machine cannot train. The study can be resumed.
    """
    choices = choices_in(locals())
    root_folder = None if data_root is None else Path(data_root).expanduser().absolute()
    # Here, so that reading results does not import Optuna.
    from search.execution.devices import assign_devices
    from search.execution.pool import WorkerPool
    from search.execution.worker import WorkerConfig
    from search.planning.orchestrator import open_search, plan_search

    with Database(storage) as db:
        plan = plan_search(
            db,
            name=name,
            dataset=dataset if isinstance(dataset, str) else Path(dataset),
            settings=settings or {},
            ranges=ranges or {},
            options={
                "taxonomy": taxonomy,
                "method": method,
                "trials": trials,
                "trials_per_method": trials_per_method,
                "head": head,
                "objective": objective,
                "seed": seed,
                "halving": halving,
            },
            experiment=choices,
            data_root=root_folder,
        )
        devices = assign_devices(device, workers=workers)
        root = open_search(db, plan)
        with WorkerPool(db, devices, WorkerConfig(root.id, data_root=root_folder)) as pool:
            pool.wait()
        return read_statuses(db, root.name)[0]


def status(name: str | None = None, *, storage: str | None = None) -> list[StudyStatus]:
    """Every study, oldest first, or the named one. An `all` search is followed by its stages."""
    with Database(storage) as db:
        return read_statuses(db, name)


def trials(name: str, *, storage: str | None = None) -> list[Trial]:
    """All of a study's trials, by number. For an `all` search, stage by stage."""
    with Database(storage) as db:
        return read_results(db, name).trials


def best(name: str, *, storage: str | None = None) -> Best:
    """The winner of a finished `all` search, else the best trial so far.

    Raises:
        InputError: No trial is complete.
    """
    with Database(storage) as db:
        return read_results(db, name).best()


def baseline(name: str, *, storage: str | None = None) -> Trial:
    """Standard joint training with the study's data, seed and budget; for FSCIL, `prototype`."""
    with Database(storage) as db:
        if found := read_results(db, name).baseline:
            return found
    raise InputError(f"{name!r} is a benchmark, which has no baseline.")


def predict(
    model: str | os.PathLike[str],
    *paths: str | os.PathLike[str],
    top: int = 1,
    device: str = "auto",
    skip_bad: bool = False,
) -> list[Prediction]:
    """Label image files, or all those in folders, with a saved model.

    Raises:
        InputError: The model or an image cannot be read.
    """
    from search.api.inference import label_files  # imports torch

    return label_files(Path(model), map(Path, paths), top, device, skip_bad)
