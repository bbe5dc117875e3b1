"""Which training images are trained on and which validate. No test image comes near this file."""

from dataclasses import dataclass, replace
from itertools import cycle

import numpy as np

from spaces.errors import InputError
from spaces.experiment import MAX_SPARE
from trainers.data.dataset import Dataset, Images, Indices
from trainers.runtime.randomness import Chance, generator


@dataclass(frozen=True)
class Partition:
    task_sizes: tuple[int, ...]
    train: Images  # nine tenths of each base class, and the shots
    held_out: Images  # the other tenth; for tuning, also some images of each new class


@dataclass(frozen=True)
class _ClassSplit:
    train: Indices
    held_out: Indices


def partition_for_testing(dataset: Dataset, seed: int, full_data: bool = False) -> Partition:
    """The real sessions. New classes give their shots, or with `full_data` all their images."""
    if full_data:
        is_new = dataset.train.labels >= dataset.task_sizes[0]
        dataset = replace(dataset, listed=dataset.listed | is_new)
    nothing = np.empty(0, np.int64)
    base = [_base_class(dataset, label, seed) for label in _base_labels(dataset)]
    new = [_ClassSplit(_listed(dataset, label), nothing) for label in _new_labels(dataset)]
    return _assemble(dataset, dataset.task_sizes, base + new)


def partition_for_tuning(dataset: Dataset, validation: str, seed: int) -> Partition:
    return {"spare": _spare, "rehearsal": _rehearsal}[validation](dataset, seed)


def shots_by_class(dataset: Dataset) -> list[Images]:
    """Return the shots of each new class, in the order of their arrival."""
    return [dataset.train.take(_listed(dataset, label)) for label in _new_labels(dataset)]


def labels_per_class(dataset: Dataset, validation: str) -> tuple[int, int]:
    """Return the fewest and the most images of a new class that training and validation read."""
    spare = MAX_SPARE if validation == "spare" else 0
    counts = [
        len(_listed(dataset, label)) + min(spare, len(_unlisted(dataset, label)))
        for label in _new_labels(dataset)
    ]
    return min(counts), max(counts)


def rehearsed_sizes(task_sizes: tuple[int, ...]) -> tuple[int, ...]:
    base, *new = task_sizes
    actors = min(max(1, round(sum(new) / sum(task_sizes) * base)), base - 2)
    # As many sessions as the real ones where possible, since gAcc's weights depend on that.
    return (base - actors, *map(len, np.array_split(range(actors), min(actors, len(new)))))


def _spare(dataset: Dataset, seed: int) -> Partition:
    """The real sessions. New classes are validated on training images that are not shots."""
    if lacking := classes_without_spares(dataset):
        raise InputError(
            "Spare validation needs training images beyond the shots, and there are none of: "
            f"{', '.join(lacking)}. Use --validation rehearsal."
        )
    base = [_base_class(dataset, label, seed) for label in _base_labels(dataset)]
    new = [
        _ClassSplit(
            _listed(dataset, label), _shuffled(_unlisted(dataset, label), label, seed)[:MAX_SPARE]
        )
        for label in _new_labels(dataset)
    ]
    return _assemble(dataset, dataset.task_sizes, base + new)


def _rehearsal(dataset: Dataset, seed: int) -> Partition:
    """Some base classes are cut down to the shots and play the new ones, which stay out."""
    base_count, new_labels = dataset.task_sizes[0], _new_labels(dataset)
    if base_count < 3:
        raise InputError(
            "Rehearsal validation needs at least 3 base classes. Add a base class, or add "
            "training images to the new classes and use --validation spare."
        )
    task_sizes = rehearsed_sizes(dataset.task_sizes)
    actor_count = sum(task_sizes[1:])
    order = generator(seed, Chance.REHEARSAL).permutation(base_count).tolist()

    classes = [_base_class(dataset, label, seed) for label in sorted(order[actor_count:])]
    shot_counts = cycle(len(_listed(dataset, label)) for label in new_labels)
    for label, shots in zip(order[:actor_count], shot_counts, strict=False):
        images = _shuffled(_base_images(dataset, label), label, seed)
        cut = min(shots, len(images) - 1)
        classes.append(_ClassSplit(images[:cut], images[cut : cut + MAX_SPARE]))
    return _assemble(dataset, task_sizes, classes)


def _base_class(dataset: Dataset, label: int, seed: int) -> _ClassSplit:
    images = _shuffled(_base_images(dataset, label), label, seed)
    tenth = max(1, len(images) // 10)
    return _ClassSplit(images[tenth:], images[:tenth])


def _base_images(dataset: Dataset, label: int) -> Indices:
    images = _listed(dataset, label)
    if len(images) < 2:
        lacking = [c for c in _base_labels(dataset) if len(_listed(dataset, c)) < 2]
        raise InputError(
            "A base class needs an image to train on and one to validate, beside its test images. "
            f"These have too few: {', '.join(dataset.class_names[c] for c in lacking)}. Add some, "
            "or make them new with --new-below or --new-classes."
        )
    return images


def _assemble(
    dataset: Dataset, task_sizes: tuple[int, ...], classes: list[_ClassSplit]
) -> Partition:
    def relabelled(groups: list[Indices]) -> Images:
        labels = np.repeat(np.arange(len(groups)), [len(group) for group in groups])
        return dataset.train.take(np.concatenate(groups)).labelled(labels)

    return Partition(
        task_sizes,
        relabelled([split.train for split in classes]),
        relabelled([split.held_out for split in classes]),
    )


def classes_without_spares(dataset: Dataset) -> list[str]:
    """List the new classes whose shots are all their training images."""
    labels = _new_labels(dataset)
    return [dataset.class_names[c] for c in labels if not len(_unlisted(dataset, c))]


def _shuffled(images: Indices, label: int, seed: int) -> Indices:
    return generator(seed, Chance.HOLD_OUT, label).permutation(images)


def _base_labels(dataset: Dataset) -> range:
    return range(dataset.task_sizes[0])


def _new_labels(dataset: Dataset) -> range:
    return range(dataset.task_sizes[0], len(dataset.class_names))


def _listed(dataset: Dataset, label: int) -> Indices:
    return np.flatnonzero((dataset.train.labels == label) & dataset.listed)


def _unlisted(dataset: Dataset, label: int) -> Indices:
    return np.flatnonzero((dataset.train.labels == label) & ~dataset.listed)
