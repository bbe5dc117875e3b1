"""Which classes are new, in which sessions they arrive, and with which shots."""

import math
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from spaces.errors import InputError, require_known
from spaces.experiment import DataOptions
from trainers.data.dataset import Dataset, Images
from trainers.data.findings import Findings
from trainers.runtime.randomness import Chance, generator

DEFAULT_SHOTS = 5
MIN_GAP = 2  # between the smallest base class and the largest new one
NO_NEW_CLASSES = "no new classes"
LEFT_OUT = -1  # in place of a label


def choose_new_classes(
    counts: Mapping[str, int], options: DataOptions, findings: Findings
) -> list[str]:
    """For a folder without lists: those named, else those with few images."""
    if options.new_classes:
        return _named(options.new_classes, counts)
    sizes = sorted(counts.values(), reverse=True)
    limit = options.new_below or _smallest_base_size(sizes)
    new = [name for name, count in counts.items() if limit and count < limit]
    if options.new_below and not 1 <= len(new) <= len(counts) - 2:
        raise InputError(
            f"--new-below {limit} makes {len(new)} of the {len(counts)} classes new. At least 2 "
            f"must be base classes and 1 new, and they have {sizes[-1]} to {sizes[0]} images."
        )
    if new and not (options.base_classes or options.new_below):
        findings.notes.append(
            f"New classes, going by their few images: {', '.join(new)}. "
            "--new-below N or --new-classes chooses others."
        )
    if not (new or options.base_classes):
        findings.error(
            NO_NEW_CLASSES,
            "",
            f"The classes have {sizes[-1]} to {sizes[0]} images, with no gap that would show which "
            "are new. Give --new-classes, --new-below N or --base-classes N. `search fit` needs "
            "no new classes.",
        )
    return new or list(counts)[-1:]  # for the check to go on, or for `rearranged` to replace


def _smallest_base_size(sizes: Sequence[int]) -> float | None:
    """Cut at the widest gap in the falling sizes, or halfway down a tail on a log scale."""
    # Five images against one is no sign of a base class.
    steps = pairwise(sizes[1:])
    gap, above = max((above / max(below, DEFAULT_SHOTS), above) for above, below in steps)
    if gap >= MIN_GAP:
        return above
    is_tail = sizes[1] >= MIN_GAP * sizes[-1]
    return math.sqrt(sizes[1] * sizes[-1]) if is_tail else None


def rearranged(dataset: Dataset, options: DataOptions) -> Dataset:
    """With the user's split. Whatever it does not change stays, the listed shots included."""
    names, old_base = dataset.class_names, dataset.task_sizes[0]
    if sum(map(bool, (options.new_classes, options.base_classes, options.new_below))) > 1:
        raise InputError("Give only one of --new-classes, --new-below and --base-classes.")
    if options.new_below != dataset.defaults.get("new_below"):
        raise InputError(
            "--new-below is for your own images without session lists. Give --new-classes or "
            "--base-classes."
        )
    new = _named(options.new_classes, names) or names[options.base_classes or old_base :]
    order = [label for label, name in enumerate(names) if name not in new]
    base = len(order)
    order += map(names.index, new)
    if base < 2 or not new:
        raise InputError(f"Of the {len(names)} classes, at least 2 must be base classes and 1 new.")

    sizes = dataset.task_sizes
    if options.ways or base != old_base:
        ways = options.ways or (sizes[1] if len(sizes) > 2 else len(new))
        sizes = (base, *(min(ways, len(new) - start) for start in range(0, len(new), ways)))
    if options.max_sessions and len(sizes) - 1 > options.max_sessions:
        sizes = sizes[: 1 + options.max_sessions]
        order = order[: sum(sizes)]
        dataset.findings.notes.append(
            f"--max-sessions {options.max_sessions} keeps {len(order)} of the {len(names)} classes."
        )
    listed = dataset.listed.copy()
    for position, label in enumerate(order):
        rows = np.flatnonzero(dataset.train.labels == label)
        was_new, had = label >= old_base, int(listed[rows].sum())
        if position < base:
            listed[rows] |= was_new
            continue
        is_kept_whole = was_new and (had < len(rows) or not options.base_classes)
        shots = options.shots or (had if is_kept_whole else min(DEFAULT_SHOTS, len(rows)))
        if shots > len(rows):
            raise InputError(
                f"--shots is {shots}, but class {names[label]!r} has {len(rows)} images."
            )
        if shots != had or options.split_seed != DataOptions().split_seed:
            listed[rows] = False
            listed[generator(options.split_seed, Chance.SHOTS, label).permutation(rows)[:shots]] = (
                True
            )

    defaults = dict(dataset.defaults)
    if defaults.get("standard_split"):
        is_same = sizes == dataset.task_sizes and order == sorted(order)
        defaults["standard_split"] = is_same and np.array_equal(listed, dataset.listed)
    resplit = replace(dataset, task_sizes=sizes, listed=listed, defaults=defaults)
    return in_order_of([names[label] for label in order], resplit)


def in_order_of(class_names: Sequence[str], dataset: Dataset) -> Dataset:
    """Number a dataset's classes in this order, and leave out any others."""
    places = {name: place for place, name in enumerate(class_names)}
    labels = np.array([places.get(name, LEFT_OUT) for name in dataset.class_names])

    def relabelled(images: Images) -> Images:
        kept = images.take(labels[images.labels] != LEFT_OUT)
        return kept.labelled(labels[kept.labels])

    return replace(
        dataset,
        class_names=tuple(class_names),
        train=relabelled(dataset.train),
        listed=dataset.listed[labels[dataset.train.labels] != LEFT_OUT],
        read_test=lambda: relabelled(dataset.read_test()),
    )


def as_one_task(dataset: Dataset) -> Dataset:
    """With all classes at once, and all their training images."""
    listed = np.ones(len(dataset.train), bool)
    return replace(dataset, task_sizes=(len(dataset.class_names),), listed=listed)


def _named(entries: Collection[str], classes: Collection[str]) -> list[str]:
    """Return the classes in the order given. An entry is one, or several with commas between."""
    known = {unicodedata.normalize("NFC", name): name for name in classes}
    names = []
    for entry in (unicodedata.normalize("NFC", entry) for entry in entries):
        for name in [entry] if entry in known else filter(None, map(str.strip, entry.split(","))):
            require_known("class", name, known)
            names.append(known[name])
    return list(dict.fromkeys(names))
