"""Datasets by name or path, and the experiment that a user's choices make of one."""

import os
from collections.abc import Callable
from pathlib import Path

from spaces.errors import InputError
from spaces.experiment import Experiment
from trainers.data.dataset import Dataset
from trainers.data.digits import load_digits
from trainers.data.folder import load_folder
from trainers.data.splits import default_validation

DATASETS: dict[str, Callable[[], Dataset]] = {"digits": load_digits}


def locate(dataset: str | Path, relative_to: Path = Path()) -> str:
    """A built-in name, or an absolute path that means the same to a worker started elsewhere."""
    if isinstance(dataset, str) and dataset in DATASETS:
        return dataset
    return os.path.abspath(relative_to / Path(dataset).expanduser())  # noqa: PTH100 (keeps links)


def load_dataset(location: str) -> Dataset:
    if location in DATASETS:
        return DATASETS[location]()
    try:
        if not Path(location).is_dir():
            raise InputError(
                f"There is no dataset folder {location}. "
                f"Give an existing folder or one of: {', '.join(DATASETS)}."
            )
        return load_folder(Path(location))
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from None


def find_dataset(experiment: Experiment, data_root: Path | None) -> Dataset:
    """The experiment's images on this machine: in or at `data_root`, else where they were."""
    places, problems = [experiment.dataset], []
    if data_root and experiment.dataset not in DATASETS:
        parts = Path(experiment.dataset).parts[1:]
        below = (data_root.joinpath(*parts[start:]) for start in range(len(parts)))
        found = [folder for folder in below if folder.is_dir()]
        places = [*map(str, found or [data_root]), *places]
    for place in dict.fromkeys(places):
        try:
            dataset = load_dataset(place)
        except InputError as error:
            problems.append(str(error))
            continue
        if dataset.fingerprint == experiment.fingerprint:
            return dataset
        problems.append(
            f"{place} holds other training images or session lists than the study was started "
            f"with (fingerprint {dataset.fingerprint}, not {experiment.fingerprint})."
        )
    raise InputError(f"{' '.join(problems)} If the dataset is elsewhere here, give --data-root.")


def define_experiment(location: str, dataset: Dataset, **choices: object) -> Experiment:
    """A choice that is None takes the dataset's default."""
    return Experiment.checked(
        **{
            "dataset": location,
            "fingerprint": dataset.fingerprint,
            "task_sizes": dataset.task_sizes,
            "validation": default_validation(dataset),
            "joint_data": "nine-tenths",
            "precision": "mixed",
            "split_seed": 1,
            **dataset.defaults,
            **{name: choice for name, choice in choices.items() if choice is not None},
        }
    )
