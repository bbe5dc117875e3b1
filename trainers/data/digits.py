"""The demo: handwritten digits by Alpaydin and Kaynak (UCI), as shipped with scikit-learn."""

import numpy as np

from spaces.shared import SharedSettings
from trainers.data.dataset import Dataset, Images

TASK_SIZES = (6, 2, 2)
SHOTS = 5
TEST_EVERY = 5
WHITE = 16


def load_digits() -> Dataset:
    from sklearn import datasets  # takes a second, which other datasets need not pay

    grey, labels = datasets.load_digits(return_X_y=True)
    pixels = np.round(grey * 255 / WHITE).astype(np.uint8).reshape(-1, 8, 8, 1).repeat(3, axis=3)
    images = Images(pixels, labels.astype(np.int64))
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
