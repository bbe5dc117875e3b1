"""From a user's choices to a checked dataset and an experiment with every default filled in."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from spaces.defaults import fair_batch_size, fair_defaults, named_defaults, small_batch_sizes
from spaces.experiment import DataOptions, Experiment
from spaces.recipe import Recipe
from spaces.settings import Params
from spaces.shared import SharedSettings
from spaces.space import Space
from spaces.variation import Variation
from trainers.data.catalog import load_dataset, locate
from trainers.data.check import check_dataset
from trainers.data.dataset import Dataset
from trainers.data.findings import summarised
from trainers.data.groups import SEEN_IN_TRAINING
from trainers.data.listing import as_text
from trainers.data.replicates import can_reorder_base, check_class_order
from trainers.data.splits import labels_per_class
from trainers.run.start import Start, commits_of, shared_settings
from trainers.runtime.progress import log


@dataclass(frozen=True)
class Prepared:
    dataset: Dataset
    experiment: Experiment
    shared: SharedSettings  # the defaults for this dataset and start
    commits: dict[str, str] = field(default_factory=dict)

    def defaults(self, method: str | None, as_published: bool = False) -> Params:
        """Return a method's defaults for this dataset and start."""
        names = [name.strip() for name in (method or "").split("+")]
        method, shared = "+".join(names), self.shared.to_params()
        published: Params = {}
        for name in names:
            published |= self.dataset.published.get(name, {})
        if as_published:
            return shared | named_defaults(method, self.experiment) | published
        # Rows share their rates and their batch size too.
        of_parts = {key: value for key, value in published.items() if key not in shared}
        defaults = shared | fair_defaults(method, self.experiment) | of_parts
        is_base = self.dataset.listed & (self.dataset.train.labels < self.dataset.task_sizes[0])
        usual = self.shared.batch_size
        defaults["batch_size"] = fair_batch_size(self.experiment, int(is_base.sum()), usual)
        known = Recipe.parse(method, {}).all_params() if method else defaults
        return {key: value for key, value in defaults.items() if key in known}

    def filled_in(self, space: Space, method: str | None, as_published: bool) -> Space:
        """Give a search space the defaults for this dataset and start."""
        side = self.experiment.crop_side or max(self.dataset.train.shape)
        defaults = {
            "dataset_defaults": self.defaults(method, as_published),
            "batch_sizes": small_batch_sizes(self.experiment, side, self.shared.batch_size),
        }
        return space.model_copy(update=defaults)

    def labels_per_class(self) -> tuple[int, int]:
        return labels_per_class(self.dataset, self.experiment.validation)

    @property
    def seen_in_training(self) -> int:
        return self.dataset.findings.skipped[SEEN_IN_TRAINING]

    def untested_classes(self) -> tuple[str, ...]:
        tested = set(self.dataset.read_test().labels.tolist())
        names = enumerate(self.dataset.class_names)
        return tuple(as_text(name) for label, name in names if label not in tested)


def prepare(
    dataset: str | Path, choices: Mapping[str, object], data_root: Path | None, scores_test: bool
) -> Prepared:
    """A choice that is None takes the dataset's default."""
    location, start = locate(dataset), Start.of(choices)
    data = load_dataset(location, data_options(start.choices), data_root, may_download=True)
    check_dataset(data)
    if scores_test:
        data.findings.raise_errors("test")
    say_findings(data)
    experiment = start.experiment(_defaults(location, data), data.class_names)
    scales = Variation(pad_scale=experiment.pad_scale, size_scale=experiment.size_scale)
    experiment = scales.applied_to(experiment)
    if experiment.class_order != 1:
        experiment = experiment.in_order(experiment.class_order, can_reorder_base(data))
        check_class_order(data.task_sizes, experiment.class_order, experiment.reorders_base)
    is_unexpected = experiment.finetune or (experiment.weights and "weights" not in data.defaults)
    shared = shared_settings(experiment, data.shared) if is_unexpected else data.shared
    return Prepared(data, experiment, shared, commits_of([experiment]))


def say_findings(data: Dataset) -> None:
    for line in summarised(data.findings.problems):
        log.warning("Warning: %s", line)
    for note in [*data.findings.notes, *data.findings.describe_skipped()]:
        log.info("%s", note)


def data_options(choices: Mapping[str, object]) -> DataOptions:
    given = {k: v for k, v in choices.items() if k in DataOptions.model_fields and v is not None}
    return DataOptions.checked(**given)


def define_experiment(location: str, dataset: Dataset, **choices: object) -> Experiment:
    return Start.of(choices).experiment(_defaults(location, dataset), dataset.class_names)


def _defaults(location: str, dataset: Dataset) -> dict[str, Any]:
    return {
        "dataset": location,
        "fingerprint": dataset.fingerprint,
        "task_sizes": dataset.task_sizes,
        "training_images": int(dataset.listed.sum()),
        "validation": "rehearsal",
        "joint_data": "nine-tenths",
        "precision": "mixed",
        "loader": "plain",
        **dataset.defaults,
    }
