"""The public functions. `storage` is a database URL; the default is as on the command line."""

import os
from collections.abc import Mapping
from pathlib import Path

from search.records import StudyStatus, Trial
from search.results import read_results, read_statuses
from spaces.experiment import Backbone, Precision, Validation
from spaces.study import DEFAULT_OBJECTIVE, DEFAULT_SEED, DEFAULT_TRIALS, Objective
from storage.database import Database


def start(
    taxonomy: str,
    *,
    name: str | None = None,
    dataset: str | os.PathLike[str] = "digits",
    backbone: Backbone | None = None,
    epochs: int | None = None,
    trials: int = DEFAULT_TRIALS,
    seed: int = DEFAULT_SEED,
    objective: Objective = DEFAULT_OBJECTIVE,
    validation: Validation | None = None,
    precision: Precision = "mixed",
    settings: Mapping[str, bool | int | float | str] | None = None,
    workers: int | None = None,
    device: str = "auto",
    storage: str | None = None,
) -> StudyStatus:
    """Create a study, or resume the same one, and return when it has finished.

    The arguments are the flags of `search start`, with `settings` for `--set`.
    With `workers=0` the study is only queued, and the call returns at once.

    Raises:
        InputError: An argument or the dataset is wrong. Nothing was stored.
        StorageError: The database cannot be used.
        WorkerError: This machine cannot train. The study can be resumed.
    """
    # Here, so that reading results does not import Optuna.
    from search.crew import Crew
    from search.devices import assign_devices
    from search.orchestrator import open_study, plan_study

    with Database(storage) as db:
        plan = plan_study(
            taxonomy,
            name=name,
            dataset=dataset if isinstance(dataset, str) else Path(dataset),
            trials=trials,
            objective=objective,
            seed=seed,
            settings=settings or {},
            backbone=backbone,
            epochs=epochs,
            validation=validation,
            precision=precision,
        )
        devices = assign_devices(device, workers=workers)
        open_study(db, plan)
        with Crew(db, devices, study=plan.name, exit_when_idle=True) as crew:
            crew.wait()
        return read_statuses(db, plan.name)[0]


def status(name: str | None = None, *, storage: str | None = None) -> list[StudyStatus]:
    """Every study, oldest first, or just the named one."""
    with Database(storage) as db:
        return read_statuses(db, name)


def trials(name: str, *, storage: str | None = None) -> list[Trial]:
    """All of a study's trials, by number."""
    with Database(storage) as db:
        return read_results(db, name).trials


def best(name: str, *, storage: str | None = None) -> Trial:
    """The complete trial with the highest value so far. Raises InputError if there is none."""
    with Database(storage) as db:
        return read_results(db, name).best()


def baseline(name: str, *, storage: str | None = None) -> Trial:
    """Standard joint training with the study's data, seed and budget. Not one of its trials."""
    with Database(storage) as db:
        return read_results(db, name).baseline
