"""A folder with `train/<class>/`, `test/<class>/` and `index_list/`."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from spaces.errors import InputError
from trainers.data.dataset import Dataset, Images
from trainers.data.decoding import IMAGE_SUFFIXES, describe_size, read_images
from trainers.data.session_lists import ImagePath, class_of, read_sessions

LARGEST_SIDE_FOR_RESNET20 = 64


def load_folder(root: Path) -> Dataset:
    for part in ("train", "index_list"):
        if not (root / part).is_dir():
            raise InputError(
                f"{root} has no {part}/ folder. A dataset holds train/<class>/, test/<class>/ "
                "and index_list/session_N.txt."
            )
    available = _find_images(root, "train")
    sessions = read_sessions(root, set(available))
    tasks = [sorted({class_of(path) for path in session}) for session in sessions]
    if len(tasks[0]) < 2:
        raise InputError(f"{root / 'index_list'}: session_1.txt must list at least two classes.")
    class_names = tuple(name for task in tasks for name in task)

    paths = [path for path in available if class_of(path) in class_names]
    train = _read(root, paths, class_names)
    listed = set().union(*sessions)
    side = min(train.pixels.shape[1:3])
    return Dataset(
        class_names=class_names,
        task_sizes=tuple(map(len, tasks)),
        train=train,
        listed=np.array([path in listed for path in paths]),
        read_test=lambda: _read_test(root, class_names, train),
        defaults={
            "backbone": "resnet20" if side <= LARGEST_SIDE_FOR_RESNET20 else "resnet18",
            "epochs": 100,
            "pad": side // 8,
            "flip": True,
        },
    )


def _read_test(root: Path, class_names: Sequence[str], train: Images) -> Images:
    paths = [path for path in _find_images(root, "test") if class_of(path) in class_names]
    if missing := sorted(set(class_names) - set(map(class_of, paths))):
        raise InputError(
            f"{root / 'test'} has no images of: {', '.join(missing)}. "
            "Scoring on the test set needs some of every class."
        )
    test = _read(root, paths, class_names)
    if test.pixels.shape[1:] != train.pixels.shape[1:]:
        raise InputError(
            f"The images in {root / 'test'} are {describe_size(test.pixels[0])} but the training "
            f"images are {describe_size(train.pixels[0])}. Resize all images to one size."
        )
    return test


def _find_images(root: Path, split: str) -> list[ImagePath]:
    """Sorted, so that no result depends on the order of a folder or of a list's lines."""
    found = (
        ImagePath(split, folder.name, file.relative_to(folder))
        for folder in (root / split).glob("*/")
        for file in folder.rglob("*")
        if file.suffix.lower() in IMAGE_SUFFIXES
    )
    return sorted(path for path in found if not any(part.startswith(".") for part in path.parts))


def _read(root: Path, paths: Sequence[ImagePath], class_names: Sequence[str]) -> Images:
    label_of = {name: label for label, name in enumerate(class_names)}
    labels = np.array([label_of[class_of(path)] for path in paths], np.int64)
    return Images(read_images([root / path for path in paths]), labels)
