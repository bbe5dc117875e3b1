"""CIFAR-100 (Krizhevsky, Nair and Hinton): the Python or binary version, or a folder export."""

import codecs
import hashlib
import io
import pickle
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from spaces.errors import InputError
from spaces.experiment import DataOptions
from trainers.data.dataset import Dataset, Images, Store
from trainers.data.findings import Findings
from trainers.data.folder import load_folder
from trainers.data.session_lists import read_sessions
from trainers.data.sessions import rearranged
from trainers.data.standard.copies import Archive, Lists, SearchPaths
from trainers.data.text_file import read_lines

NAMES = ("cifar100", "cifar-100-python", "cifar-100-binary")
ARCHIVES = (
    Archive(
        "cifar-100-python.tar.gz",
        "https://www.cs.toronto.edu/~kriz/cifar-100-python.tar.gz",
        "85cd44d02ba6437773c5bbd22e183051d648de2e7d6b014e1ef29b855ba677a7",
    ),
    Archive("cifar-100-binary.tar.gz"),
)
LISTS = Lists("cifar100", 9, "855b0b91d039b6231808d5b6996396c3db3f3bf653ff962c8d63723e7fb40a47")
TRAIN_MD5 = "16019d7e3df5f24257cddd939b257f8d"
FIRST_LABELS = [19, 29, 0, 11, 1]  # shows that the binary version is in the same order
TASK_SIZES = (60, *[5] * 8)
# The standard lists take these places among each new class's rows, so they need not be fetched.
SHOT_POSITIONS = [304, 340, 47, 67, 479]
DEFAULTS = {
    "standard_dataset": "cifar100",
    "backbone": "resnet20",
    "epochs": 100,
    "pad": 4,
    "flip": True,
    "channels": ((0.507, 0.487, 0.441), (0.267, 0.256, 0.276)),
}


def is_copy(folder: Path) -> bool:
    return (folder / "fine_label_names.txt").is_file() or all(
        (folder / name).is_file() for name in ("train", "meta")
    )


def load(search_paths: SearchPaths, options: DataOptions, findings: Findings) -> Dataset:
    if not search_paths.find(NAMES, is_copy) and (export := search_paths.find(NAMES, is_export)):
        return load_export(export, options, findings)
    if options.image_size not in (None, 32) and not options.keeps_tiles:
        raise InputError(
            "CIFAR-100's own files train at 32 pixels. --image-size is for image files."
        )
    copy = search_paths.obtain(NAMES, is_copy, ARCHIVES)
    train, is_standard = _read(copy, "train")
    if (copy / "meta").is_file():
        names = _unpickle(copy / "meta")["fine_label_names"]
    else:
        names = [line for _, line in read_lines(copy / "fine_label_names.txt")]

    if lists := search_paths.find_lists(LISTS, copy):
        rows = {str(row): (f"{label:03}", str(row)) for row, label in enumerate(train.labels)}
        sessions = read_sessions(lists, rows, findings)
        tasks = [sorted({int(label) for label, _ in session}) for session in sessions]
        if [label for task in tasks for label in task] != list(range(len(names))):
            raise InputError(f"The lists in {lists} must bring all classes, in the labels' order.")
        sizes, is_standard = tuple(map(len, tasks)), is_standard and LISTS.are_standard(lists)
        listed = np.isin(train.rows, [int(row) for session in sessions for _, row in session])
    else:
        if len(names) != sum(TASK_SIZES):
            raise InputError(f"{copy} has {len(names)} classes, and CIFAR-100 has 100.")
        sizes, listed = TASK_SIZES, train.labels < TASK_SIZES[0]
        for label in range(TASK_SIZES[0], len(names)):
            of_class = np.flatnonzero(train.labels == label)
            listed[
                of_class[SHOT_POSITIONS] if len(of_class) > max(SHOT_POSITIONS) else of_class[:5]
            ] = True
    return Dataset(
        class_names=tuple(names),
        task_sizes=sizes,
        train=train,
        listed=listed,
        read_test=cache(lambda: _read(copy, "test")[0]),
        defaults=DEFAULTS | {"standard_split": is_standard},
        findings=findings,
    )


def is_export(folder: Path) -> bool:
    return (folder / "test/aquarium_fish").is_dir() and len(
        list(folder.glob("train/[a-z]*/"))
    ) == 100


def load_export(root: Path, options: DataOptions, findings: Findings) -> Dataset:
    """An export has lost the order of the rows, and with it the standard shots."""
    split = {"base_classes": TASK_SIZES[0], "ways": TASK_SIZES[1], "new_classes": ()}
    split |= {"new_below": None}
    dataset = load_folder(root, options.model_copy(update=split), findings)
    dataset = rearranged(dataset, DataOptions.checked(**split))
    pad = {"pad": dataset.defaults["pad"]}  # follows --image-size
    return replace(
        dataset, defaults={**dataset.defaults, **DEFAULTS, **pad, "standard_split": False}
    )


def _read(copy: Path, part: str) -> tuple[Images, bool]:
    """The images, and whether they are the official training set."""
    file = copy / part if (copy / "meta").is_file() else copy / f"{part}.bin"
    try:
        if file.suffix:
            rows = np.fromfile(file, np.uint8).reshape(-1, 2 + 3 * 32 * 32)
            planes, labels = rows[:, 2:], rows[:, 1]
            is_official = len(rows) == 50_000 and labels[:5].tolist() == FIRST_LABELS
        else:
            batch = _unpickle(file)
            planes, labels = np.asarray(batch["data"], np.uint8), batch["fine_labels"]
            is_official = hashlib.md5(file.read_bytes()).hexdigest() == TRAIN_MD5
        pixels = np.ascontiguousarray(planes.reshape(len(labels), 3, 32, 32).transpose(0, 2, 3, 1))
    except (ValueError, KeyError) as error:
        raise InputError(f"{file} is cut off or not CIFAR-100 ({error}). Replace it.") from None
    store = Store(pixels, files=[f"row {row} of {file}" for row in range(len(pixels))])
    return Images(store, np.arange(len(pixels)), np.array(labels, np.int64)), is_official


class _ArraysOnly(pickle.Unpickler):
    """A pickle can name any function. These may only build arrays."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("_codecs", "encode"):
            return codecs.encode
        if module.startswith("numpy") and name in (
            "_reconstruct",
            "_frombuffer",
            "ndarray",
            "dtype",
        ):
            return super().find_class(module.replace("numpy.core", "numpy._core"), name)
        raise pickle.UnpicklingError(f"it asks to run {module}.{name}")


def _unpickle(file: Path) -> dict[str, Any]:
    try:
        table = _ArraysOnly(io.BytesIO(file.read_bytes()), encoding="latin1").load()
        return {key.decode() if isinstance(key, bytes) else key: table[key] for key in table}
    except (pickle.UnpicklingError, EOFError, TypeError) as error:
        raise InputError(f"{file} is cut off or not CIFAR-100 ({error}). Replace it.") from None
