"""What the migration infers about a study that an earlier release has stored."""

import pytest

from storage.migrations.to_0004.settings import Speller

SIXTY = [60, *[5] * 8]


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        ({"dataset": "cub200", "task_sizes": SIXTY, "crop_side": 224}, "cub200"),
        ({"task_sizes": [100, *[10] * 10], "crop_side": 224}, "cub200"),
        ({"task_sizes": SIXTY, "crop_side": 84, "squash": False}, "mini_imagenet"),
        ({"task_sizes": SIXTY, "squash": True}, "cifar100"),
        ({"task_sizes": SIXTY, "standard_split": None}, None),
    ],
)
def test_a_standard_dataset_is_told_by_its_name_or_else_by_its_images(stored, expected):
    usual = {"dataset": "/data/copy", "standard_split": False, "precision": "float32"}
    assert Speller([], []).experiment(usual | stored)["standard_dataset"] == expected
