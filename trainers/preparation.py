"""From a user's choices to a checked dataset and an experiment with every default filled in."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from spaces.errors import InputError
from spaces.experiment import IMAGENET_CHANNELS, NO_WEIGHTS, TORCHVISION, DataOptions, Experiment
from spaces.recipe import STRONG, strong_defaults
from spaces.registry import find_backbone
from spaces.settings import Params
from spaces.shared import SharedSettings
from trainers.data.catalog import load_dataset, locate
from trainers.data.check import check_dataset
from trainers.data.dataset import Dataset
from trainers.data.findings import abridged
from trainers.data.splits import default_validation
from trainers.engine.progress import log

WEIGHT_SUFFIXES = (".bin", ".ckpt", ".pt", ".pth", ".safetensors")
FINE_TUNING_EPOCHS, FINE_TUNING_LR = 20, 0.01
FINE_TUNING = {"backbone": "resnet18", "epochs": FINE_TUNING_EPOCHS, "channels": IMAGENET_CHANNELS}


@dataclass(frozen=True)
class Prepared:
    dataset: Dataset
    experiment: Experiment
    shared: SharedSettings  # the defaults for this dataset and start

    def defaults(self, method: str | None) -> Params:
        """With the method's published values for this dataset, where it has some."""
        name = "+".join(n for n in map(str.strip, (method or "").split("+")) if n != "offset")
        defaults = self.shared.to_params() | dict(self.dataset.published.get(name, {}))
        return defaults | strong_defaults(bool(self.experiment.weights) and STRONG in name)


def prepare(
    dataset: str | Path, choices: Mapping[str, object], data_root: Path | None, scores_test: bool
) -> Prepared:
    """A choice that is None takes the dataset's default."""
    location = locate(dataset)
    data = load_dataset(location, data_options(choices), data_root, may_download=True)
    check_dataset(data)
    if scores_test:
        data.findings.raise_errors("test")
    problems = dict.fromkeys(data.findings.problems)
    # However many other warnings there are, no lost shot goes unsaid.
    new = tuple(f"/{name}/" for name in data.class_names[data.task_sizes[0] :])
    shots = [
        p
        for p in problems
        if p.kind == "lost shot"
        or (p.kind == "unsupported format" and any(n in p.path for n in new))
    ]
    for line in [*(p.message for p in shots), *abridged([p for p in problems if p not in shots])]:
        log.warning("Warning: %s", line)
    for note in [*data.findings.notes, *data.findings.describe_skipped()]:
        log.info("%s", note)

    experiment = define_experiment(location, data, **choices)
    is_fine_tuning = experiment.weights and "weights" not in data.defaults
    shared = data.shared.model_copy(update={"lr": FINE_TUNING_LR} if is_fine_tuning else {})
    return Prepared(data, experiment, shared)


def data_options(choices: Mapping[str, object]) -> DataOptions:
    given = {k: v for k, v in choices.items() if k in DataOptions.model_fields and v is not None}
    return DataOptions.checked(**{"by_name": True} | given)


def define_experiment(location: str, dataset: Dataset, **choices: object) -> Experiment:
    given = {name: choice for name, choice in choices.items() if choice is not None}
    values: dict[str, Any] = {
        "dataset": location,
        "fingerprint": dataset.fingerprint,
        "task_sizes": dataset.task_sizes,
        "validation": default_validation(dataset),
        "joint_data": "nine-tenths",
        "precision": "mixed",
        **dataset.defaults,
    }
    weights = locate_weights(str(given.pop("weights", values.pop("weights", NO_WEIGHTS))))
    if weights != NO_WEIGHTS:
        values |= {} if "weights" in dataset.defaults else FINE_TUNING
    experiment = Experiment.checked(**values | given)
    find_backbone(experiment.backbone)
    if weights == NO_WEIGHTS:
        experiment.check_budget(experiment.epochs)
        return experiment
    if weights == TORCHVISION and experiment.backbone != "resnet18":
        raise InputError(
            f"ImageNet weights are for resnet18. For {experiment.backbone}, give --weights none."
        )
    from trainers.models.pretrained import obtain_weights  # imports torch

    fingerprint = obtain_weights(weights, experiment.backbone)
    return experiment.model_copy(update={"weights": weights, "weights_fingerprint": fingerprint})


def locate_weights(weights: str, relative_to: Path = Path()) -> str:
    """A file by its absolute path; a name as it is."""
    file = relative_to / Path(weights).expanduser()
    return str(file.absolute()) if file.is_file() or file.suffix in WEIGHT_SUFFIXES else weights
