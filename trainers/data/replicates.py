"""Other orders of a dataset's classes, and other draws of its shots. The first of each is its own.

Both follow from the dataset as it was loaded, so its fingerprint vouches for all of them.
"""

import math
from dataclasses import replace

import numpy as np

from spaces.errors import InputError
from spaces.experiment import Experiment
from trainers.data.dataset import Dataset, Indices
from trainers.data.sessions import MIN_GAP, in_order_of
from trainers.runtime.randomness import Chance, generator


def replicated(dataset: Dataset, experiment: Experiment) -> Dataset:
    """Return the dataset in the experiment's class order, with its draw of the shots."""
    if not experiment.is_rearranged:
        return dataset
    base = dataset.task_sizes[0]
    order = _class_order(dataset.task_sizes, experiment.class_order, experiment.reorders_base)
    counts = _listed_counts(dataset)
    joining, leaving = order[:base][order[:base] >= base], order[base:][order[base:] < base]
    # A class that becomes new has as many shots as one that has become a base class.
    counts[leaving], counts[joining] = counts[joining], counts[:base].max()
    redrawn = set(order[base:]) if experiment.shot_draw != 1 else set()

    listed = dataset.listed.copy()
    for label in {*joining, *leaving, *redrawn}:
        rows = np.flatnonzero(dataset.train.labels == label)
        draw = experiment.shot_draw if label in redrawn else 1
        listed[rows] = False
        listed[generator(draw, Chance.SHOT_DRAW, label).permutation(rows)[: counts[label]]] = True
    names = [dataset.class_names[label] for label in order]
    return replace(in_order_of(names, dataset), listed=listed)


def can_reorder_base(dataset: Dataset) -> bool:
    """Return whether every class has the images to be a base class, and to be a new one."""
    base, images = dataset.task_sizes[0], np.bincount(dataset.train.labels)
    counts = _listed_counts(dataset)
    are_large = MIN_GAP * images[base:].min() > counts[:base].min()
    have_spares = images.min() > counts[base:].max()
    are_tested = len(np.unique(dataset.read_test().labels)) == len(images)
    scenes = np.unique([dataset.train.labels, dataset.train.groups], axis=1)[0]
    have_scenes = np.bincount(scenes).min() > 1  # to train on, and to validate on
    return bool(are_large and have_spares and are_tested and have_scenes)


def check_class_order(task_sizes: tuple[int, ...], number: int, reorders_base: bool) -> None:
    sizes = task_sizes if reorders_base else task_sizes[1:]
    orders = math.factorial(sum(sizes)) // math.prod(map(math.factorial, sizes))
    if number > orders:
        classes, cause = "classes", ""
        if not reorders_base:
            classes = "new classes"
            cause = " The base classes stay, as not every class has the images for both roles."
        raise InputError(
            f"There is no class order {number}: the {sum(sizes)} {classes} can be dealt to their "
            f"sessions in only {orders} {'way' if orders == 1 else 'ways'}.{cause} Ask for fewer "
            "orders, or for more sessions with --ways."
        )


def _class_order(task_sizes: tuple[int, ...], number: int, reorders_base: bool) -> Indices:
    """Return the labels in order of arrival. No two orders have all their sessions in common."""
    check_class_order(task_sizes, number, reorders_base)
    sessions = np.repeat(range(len(task_sizes)), task_sizes)  # of each class
    moving = sessions[0 if reorders_base else task_sizes[0] :]
    rng, seen = generator(0, Chance.CLASS_ORDER), {sessions.tobytes()}
    while len(seen) < number:
        rng.shuffle(moving)
        seen.add(sessions.tobytes())
    return np.argsort(sessions, kind="stable")


def _listed_counts(dataset: Dataset) -> Indices:
    return np.bincount(dataset.train.labels[dataset.listed], minlength=len(dataset.class_names))
