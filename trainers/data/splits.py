"""Which training images are trained on and which validate. No test image comes near this file."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from spaces.errors import InputError
from spaces.experiment import MAX_SPARE
from trainers.data.dataset import Dataset, Images, Indices
from trainers.data.hold_out import IF_WRONG, held_out_groups
from trainers.runtime.randomness import Chance, generator

# A tenth of a small class is too few images to tell two recipes or offsets apart. A rehearsal's
# model is thrown away, so it can afford to hold out more.
REHEARSAL_IMAGES = 25
REDRAWS = 11  # of a later rehearsal that cannot be split, before the first stands in for it


@dataclass(frozen=True)
class Partition:
    task_sizes: tuple[int, ...]
    train: Images  # most of each base class, and the shots
    held_out: Images  # the rest; for tuning, also some images of each new class
    classes: tuple[int, ...] = ()  # the dataset's label of each class, which a rehearsal renumbers


@dataclass(frozen=True)
class _ClassSplit:
    train: Indices
    held_out: Indices


def partition_for_testing(dataset: Dataset, seed: int, full_data: bool = False) -> Partition:
    """The real sessions. New classes give their shots, or with `full_data` all their images."""
    dataset = _with_all_new_images(dataset) if full_data else dataset
    nothing = np.empty(0, np.int64)
    base = _base_classes(dataset, seed)
    new = [_ClassSplit(_listed(dataset, label), nothing) for label in _new_labels(dataset)]
    return _assemble(dataset, dataset.task_sizes, base + new)


def partition_for_tuning(
    dataset: Dataset, validation: str, seed: int, rehearsal_draw: int = 1
) -> Partition:
    if validation != "rehearsal":
        return {"spare": _spare, "shots": _shots}[validation](dataset, seed)
    if rehearsal_draw > 1:
        for turn in range(REDRAWS):
            with suppress(InputError):  # where classes share scenes, some draws leave a class none
                return _rehearsal(dataset, seed, rehearsal_draw + turn * REDRAWS)
    return _rehearsal(dataset, seed, 1)


def shots_by_class(dataset: Dataset) -> list[Images]:
    """Return the shots of each new class, in the order of their arrival."""
    return [dataset.train.take(_listed(dataset, label)) for label in _new_labels(dataset)]


def labels_per_class(dataset: Dataset, validation: str, full_data: bool = False) -> tuple[int, int]:
    """Return the fewest and the most images of a new class that training and validation read."""
    dataset = _with_all_new_images(dataset) if full_data else dataset
    spare = MAX_SPARE if validation == "spare" else 0
    counts = [
        len(_listed(dataset, label)) + min(spare, len(_spares(dataset, label)))
        for label in _new_labels(dataset)
    ]
    return min(counts), max(counts)


def rehearsed_sizes(task_sizes: tuple[int, ...]) -> tuple[int, ...]:
    base, *new = task_sizes
    actors = min(max(1, round(sum(new) / sum(task_sizes) * base)), base - 2)
    # As many sessions as the real ones where possible, since gAcc's weights depend on that.
    return (base - actors, *map(len, np.array_split(range(actors), min(actors, len(new)))))


def _with_all_new_images(dataset: Dataset) -> Dataset:
    return replace(dataset, listed=dataset.listed | (dataset.train.labels >= dataset.task_sizes[0]))


def _spare(dataset: Dataset, seed: int) -> Partition:
    """The real sessions. New classes are validated on training images that are not shots."""
    if lacking := classes_without_spares(dataset):
        raise InputError(
            "Spare validation needs training images beyond the shots and their scenes, and there "
            f"are none of: {', '.join(lacking)}. Use --validation rehearsal."
        )
    new = [
        _ClassSplit(_listed(dataset, label), _shuffled(_spares(dataset, label), label, seed))
        for label in _new_labels(dataset)
    ]
    classes = _apart(dataset, _base_classes(dataset, seed), new)
    return _assemble(dataset, dataset.task_sizes, classes)


def _shots(dataset: Dataset, seed: int) -> Partition:
    """The real sessions. The shots both train and validate, so they must be left out in turn."""
    groups, shots = dataset.train.groups, [_listed(dataset, c) for c in _new_labels(dataset)]
    names = dataset.class_names[dataset.task_sizes[0] :]
    if lacking := [n for n, rows in zip(names, shots, strict=True) if len(set(groups[rows])) < 2]:
        raise InputError(
            "Leaving shots out needs two scenes of each new class, and there is only one of: "
            f"{', '.join(lacking)}. Use --validation rehearsal."
        )
    for label, name, rows in zip(_new_labels(dataset), names, shots, strict=True):
        if np.isin(groups[rows], groups[dataset.listed & (dataset.train.labels != label)]).any():
            raise InputError(
                f"A shot of {name!r} shares its group with another class, so it cannot be left "
                "out alone. Use --validation rehearsal."
            )
    classes = _base_classes(dataset, seed) + [_ClassSplit(rows, rows) for rows in shots]
    return _assemble(dataset, dataset.task_sizes, classes)


def _rehearsal(dataset: Dataset, seed: int, draw: int) -> Partition:
    """Some base classes are cut down to the shots and play the new ones, which stay out."""
    base_count, new_labels = dataset.task_sizes[0], _new_labels(dataset)
    if base_count < 3:
        raise InputError(
            "Rehearsal validation needs at least 3 base classes. Add a base class, or add "
            "training images to the new classes and use --validation spare."
        )
    task_sizes = rehearsed_sizes(dataset.task_sizes)
    actor_count = sum(task_sizes[1:])
    # The draws go round the classes, so that as many as possible get to play a new one.
    circle = generator(seed, Chance.REHEARSAL).permutation(base_count)
    order = np.roll(circle, -(draw - 1) * actor_count).tolist()
    if draw > 1:  # with other shots and other validation images
        seed = int(generator(seed, Chance.REHEARSAL, draw).integers(2**32))

    every_base, groups = _base_classes(dataset, seed, REHEARSAL_IMAGES), dataset.train.groups
    base = [every_base[label] for label in sorted(order[actor_count:])]
    validating = groups[np.concatenate([split.held_out for split in base])]
    # There may be fewer actors than new classes, so they take quantiles of those sizes.
    log_sizes = np.log([len(_listed(dataset, label)) for label in new_labels])
    shares = (np.arange(actor_count) + 0.5) / actor_count
    shot_counts = np.exp(np.quantile(log_sizes, shares, method="hazen")).round().astype(int)
    actors = []
    for label, shot_count in zip(order[:actor_count], shot_counts, strict=True):
        images = _shuffled(_listed(dataset, label), label, seed)
        is_reserved = np.isin(groups[images], validating)
        if not is_reserved.any():  # at least one scene must be left to validate on
            is_reserved = groups[images] == groups[images[-1]]
        shots = images[~is_reserved][:shot_count]
        as_base = every_base[label]
        if np.count_nonzero(~np.isin(groups[images], groups[shots])) < len(as_base.held_out):
            # So many shots would leave too few images to validate on.
            spared = as_base.train[~np.isin(groups[as_base.train], validating)][:shot_count]
            shots = spared if len(spared) else shots
        actors.append(_ClassSplit(shots, images[~np.isin(images, shots)]))
    return _assemble(dataset, task_sizes, _apart(dataset, base, actors))


def _base_classes(dataset: Dataset, seed: int, least: int = 1) -> list[_ClassSplit]:
    """Hold out a tenth of each, or `least` images as far as a third allows."""
    groups, labels = dataset.train.groups, _base_labels(dataset)
    images = [_shuffled(_listed(dataset, label), label, seed) for label in labels]
    shuffled = {label: groups[images[label]].tolist() for label in labels}
    sizes = dict(enumerate(map(len, images)))
    wanted = {label: max(1, size // 10, min(least, size // 3)) for label, size in sizes.items()}
    is_held_out = np.isin(groups, list(held_out_groups(shuffled, wanted, kept=1)))
    classes = [_ClassSplit(rows[~is_held_out[rows]], rows[is_held_out[rows]]) for rows in images]
    if lacking := [dataset.class_names[c] for c in labels if not len(classes[c].held_out)]:
        raise InputError(
            "A base class needs an image to train on and one of another scene to validate, beside "
            f"its test images. These have too few: {', '.join(lacking)}. Add some, or make them "
            f"new with --new-below or --new-classes. {IF_WRONG}"
        )
    return classes


def _apart(dataset: Dataset, base: list[_ClassSplit], new: list[_ClassSplit]) -> list[_ClassSplit]:
    """Validate on no scene that any class trains on, and on few images of each new class."""
    groups, classes = dataset.train.groups, []
    is_unseen = ~np.isin(groups, groups[np.concatenate([split.train for split in base + new])])
    for place, split in enumerate(base + new):
        unseen = split.held_out[is_unseen[split.held_out]]
        if not len(unseen):
            name = dataset.class_names[dataset.train.labels[split.train[0]]]
            raise InputError(
                f"Class {name!r} has no image to validate on, as other classes train on all of its "
                f"scenes. Add images of other scenes. {IF_WRONG}"
            )
        classes.append(
            _ClassSplit(split.train, unseen if place < len(base) else unseen[:MAX_SPARE])
        )
    return classes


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
        tuple(int(dataset.train.labels[split.train[0]]) for split in classes),
    )


def classes_without_spares(dataset: Dataset) -> list[str]:
    """List the new classes that have no training image beyond their shots' scenes."""
    labels = _new_labels(dataset)
    return [dataset.class_names[c] for c in labels if not len(_spares(dataset, c))]


def _shuffled(images: Indices, label: int, seed: int) -> Indices:
    return generator(seed, Chance.HOLD_OUT, label).permutation(images)


def _base_labels(dataset: Dataset) -> range:
    return range(dataset.task_sizes[0])


def _new_labels(dataset: Dataset) -> range:
    return range(dataset.task_sizes[0], len(dataset.class_names))


def _listed(dataset: Dataset, label: int) -> Indices:
    return np.flatnonzero((dataset.train.labels == label) & dataset.listed)


def _spares(dataset: Dataset, label: int) -> Indices:
    """Return a class's training images of other scenes than its shots'."""
    rows = np.flatnonzero(dataset.train.labels == label)
    groups = dataset.train.take(rows).groups
    return rows[~np.isin(groups, groups[dataset.listed[rows]])]
