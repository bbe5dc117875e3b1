"""From each class's files and the sessions to a dataset, whichever layout they were found in."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np

from spaces.errors import InputError
from spaces.experiment import DataOptions, Loader
from trainers.data.cache import Decoded, read_images
from trainers.data.dataset import Dataset, Images
from trainers.data.decoding import Layout, PhotoSide, Wanted
from trainers.data.findings import Findings, Part
from trainers.data.listing import in_class_order
from trainers.data.session_lists import Entry

Files = Mapping[str, Sequence[str]]  # by class
LARGEST_SIDE_FOR_RESNET20 = 64
NO_GROUP = -1  # of a file that could not be read


@dataclass(frozen=True)
class FileSplit:
    train: Files
    sessions: Sequence[Collection[Entry]]
    find_test: Callable[[], Files]
    test_place: object  # for messages
    groups: Mapping[str, int] = field(default_factory=dict)  # by file


def load_files(
    split: FileSplit,
    options: DataOptions,
    findings: Findings,
    layout: Layout | None = None,
) -> Dataset:
    """A standard dataset brings its `layout`, and is sorted and decoded as everyone does."""
    in_order: Callable[[set[str]], list[str]] = sorted if layout else in_class_order
    loader: Loader = "plain" if layout else options.loader
    tasks = [in_order({name for name, _ in session}) for session in split.sessions]
    if len(tasks[0]) < 2:
        found = f"only {tasks[0][0]}" if tasks[0] else "none"
        raise InputError(f"There must be at least two base classes, and there is {found}.")
    names = tuple(name for task in tasks for name in task)
    listed = {file for session in split.sessions for _, file in session}
    shots = {file for session in split.sessions[1:] for _, file in session}

    def read(files: Files, layout: Wanted, part: Part) -> tuple[Images, Decoded]:
        # By class name and not by label: the order that fingerprints were taken in.
        ordered = [
            (label, files.get(n, ()))
            for n, label in sorted(zip(names, range(len(names)), strict=True))
        ]
        paths = [file for _, of_class in ordered for file in of_class]
        labels = np.array([label for label, of_class in ordered for _ in of_class], np.int64)
        decoded = read_images(paths, layout, loader)
        _report(decoded, shots, options.skip_bad, findings, part)
        rows = np.setdiff1d(np.arange(len(paths)), list(decoded.unreadable)).astype(np.int64)
        groups = np.array([split.groups.get(f, NO_GROUP) for f in paths]) if split.groups else None
        for row in () if groups is None else rows[groups[rows] == NO_GROUP]:
            raise InputError(f"{paths[row]} could not be read a moment ago. Run the command again.")
        return Images(replace(decoded.store, groups=groups), rows, labels[rows]), decoded

    side = options.image_size
    size = PhotoSide(side) if side and options.keeps_tiles else side
    train, decoded = read(split.train, layout or size, "train")
    is_listed = np.array([decoded.store.files[row] in listed for row in train.rows.tolist()], bool)
    for label in np.setdiff1d(range(len(names)), train.labels[is_listed]):
        findings.error("empty class", names[label], f"Class {names[label]!r} has no usable image.")

    @cache
    def read_test() -> Images:
        files = split.find_test()
        if not any(files.get(name) for name in names):
            raise InputError(f"There are no test images in {split.test_place}.")
        return read(files, decoded.layout, "test")[0]

    crop_side = decoded.layout.crop_side
    side = crop_side or min(decoded.layout.shape)
    return Dataset(
        class_names=names,
        task_sizes=tuple(map(len, tasks)),
        train=train,
        listed=is_listed,
        read_test=read_test,
        defaults={
            "backbone": "resnet20" if side <= LARGEST_SIDE_FOR_RESNET20 else "resnet18",
            "epochs": 100,
            "pad": 0 if crop_side else side // 8,
            "flip": True,
            "crop_side": crop_side,
            "loader": loader,
        },
        findings=findings,
    )


def _report(
    decoded: Decoded, shots: Collection[str], skip_bad: bool, findings: Findings, part: Part
) -> None:
    for row, cause in decoded.unreadable.items():
        file = decoded.store.files[row]
        message = f"Cannot read the image {file}: {cause}."
        if not skip_bad:
            findings.error("unreadable", file, f"{message} Replace it, or give --skip-bad.", part)
        elif file in shots:
            findings.warn("lost shot", file, f"{message} Its new class has one shot fewer.", part)
        else:
            findings.warn("unreadable", file, f"{message} It is skipped.", part)
    if decoded.layout.crop_side is None:
        height, width = decoded.layout.shape
        for file, (own_height, own_width) in zip(decoded.store.files, decoded.shapes, strict=True):
            if abs(own_width * height / (own_height * width) - 1) > 0.05:
                message = (
                    f"{file} is {own_width}×{own_height}, and is stretched to {width}×{height}."
                )
                findings.warn("stretched", file, message, part)
