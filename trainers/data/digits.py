"""The demo: handwritten digits by Alpaydin and Kaynak (UCI), as shipped with scikit-learn."""

from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from spaces.shared import SharedSettings
from trainers.data.dataset import Dataset, Images

TABLE = "datasets/data/digits.csv.gz"
TASK_SIZES = (6, 2, 2)
SHOTS = 5
TEST_EVERY = 5
WHITE = 16


@cache
def _read_table() -> NDArray[np.float64]:
    # Importing scikit-learn for one file would cost every worker two seconds.
    package = find_spec("sklearn")
    assert package is not None
    return np.loadtxt(Path(str(package.origin)).parent / TABLE, delimiter=",")


def load_digits() -> Dataset:
    table = _read_table()
    grey, labels = table[:, :-1], table[:, -1]
    pixels = np.round(grey * 255 / WHITE).astype(np.uint8).reshape(-1, 8, 8, 1).repeat(3, axis=3)
    images = Images.of(pixels, labels.astype(np.int64))
    is_test = np.zeros(len(labels), bool)
    for label in range(sum(TASK_SIZES)):
        is_test[np.flatnonzero(labels == label)[TEST_EVERY - 1 :: TEST_EVERY]] = True

    train = images.take(~is_test)
    listed = train.labels < TASK_SIZES[0]
    for label in range(TASK_SIZES[0], sum(TASK_SIZES)):
        listed[np.flatnonzero(train.labels == label)[:SHOTS]] = True
    return Dataset(
        class_names=tuple("0123456789"),
        task_sizes=TASK_SIZES,
        train=train,
        listed=listed,
        read_test=lambda: images.take(is_test),
        defaults={"backbone": "resnet8", "epochs": 20, "pad": 1, "flip": False},
        shared=SharedSettings(batch_size=64),
    )
