"""The demo: handwritten digits by Alpaydin and Kaynak (UCI), as shipped with scikit-learn."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np

from spaces.shared import SharedSettings
from trainers.data.dataset import Dataset, Images

TABLE = "datasets/data/digits.csv.gz"
TASK_SIZES = (6, 2, 2)
SHOTS = 5
TEST_EVERY = 5
WHITE = 16


def load_digits() -> Dataset:
    # Importing scikit-learn for one file would cost every worker two seconds.
    package = find_spec("sklearn")
    assert package is not None
    table = np.loadtxt(Path(str(package.origin)).parent / TABLE, delimiter=",")
    grey, labels = table[:, :-1], table[:, -1]
    pixels = np.round(grey * 255 / WHITE).astype(np.uint8).reshape(-1, 8, 8, 1).repeat(3, axis=3)
    images = Images.of(pixels, labels.astype(np.int64))
    rank_in_class = np.array([np.sum(labels[:i] == label) for i, label in enumerate(labels)])
    is_test = rank_in_class % TEST_EVERY == TEST_EVERY - 1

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
