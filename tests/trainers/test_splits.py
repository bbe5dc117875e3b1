from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spaces.errors import InputError
from trainers.data.dataset import Dataset, Images
from trainers.data.splits import labels_per_class, partition_for_testing, partition_for_tuning


def numbered(task_sizes, base_images, spare, shots=5):
    """Each image's one pixel is (class, index ÷ 256, index mod 256), so it can be traced."""
    base, new = task_sizes[0], sum(task_sizes[1:])
    counts = [base_images] * base + [shots + spare] * new
    rows = np.array([(c, *divmod(i, 256)) for c, n in enumerate(counts) for i in range(n)])
    listed = (rows[:, 0] < base) | (rows[:, 1] * 256 + rows[:, 2] < shots)
    images = Images.of(rows.astype(np.uint8).reshape(-1, 1, 1, 3), rows[:, 0])
    names = tuple(f"c{c}" for c in range(base + new))
    return Dataset(names, task_sizes, images, listed, lambda: pytest.fail("read the test set"), {})


def identities(images):
    return {tuple(pixel) for pixel in images.pixels.reshape(-1, 3).tolist()}


def counts(images):
    return np.bincount(images.labels).tolist()


CIFAR = numbered((60, *[5] * 8), 500, 495)


def test_test_scored_runs_train_on_nine_tenths_and_the_shots():
    partition = partition_for_testing(CIFAR, 1)
    assert counts(partition.train) == [450] * 60 + [5] * 40
    assert counts(partition.held_out) == [50] * 60


def test_spare_validation_trains_on_the_same_images_and_adds_fifty_of_each_new_class():
    partition = partition_for_tuning(CIFAR, "spare", 1)
    assert identities(partition.train) == identities(partition_for_testing(CIFAR, 1).train)
    assert counts(partition.held_out) == [50] * 100


def test_rehearsal_mirrors_the_real_sessions_with_base_classes_alone():
    partition = partition_for_tuning(CIFAR, "rehearsal", 1)
    assert partition.task_sizes == (36, *[3] * 8)
    assert counts(partition.train) == [450] * 36 + [5] * 24
    assert counts(partition.held_out) == [50] * 60
    assert {c for c, *_ in identities(partition.train) | identities(partition.held_out)} == set(
        range(60)
    )


def test_other_rehearsals_go_round_the_base_classes_and_hold_out_other_images():
    draws = [partition_for_tuning(CIFAR, "rehearsal", 1, draw) for draw in (1, 2, 3, 4)]
    stand_ins = [set(draw.classes[36:]) for draw in draws]
    assert not stand_ins[0] & stand_ins[1]
    assert set.union(*stand_ins[1:]) == set(range(60))
    first, second = (identities(draw.held_out) for draw in draws[:2])
    assert len(first & second) < 0.15 * len(first)  # a tenth by chance
    for draw in draws:
        assert counts(draw.train) == [450] * 36 + [5] * 24
        assert not identities(draw.train) & identities(draw.held_out)


def test_data_that_has_a_first_rehearsal_has_every_later_one():
    data, splittable = numbered((6, 2), 20, 0), 0
    for rng in map(np.random.default_rng, range(30)):  # each class has four of twelve shared scenes
        scenes = [rng.choice(rng.choice(12, 4, replace=False), 20) for _ in range(6)]
        store = replace(data.train.store, groups=np.concatenate([*scenes, range(100, 110)]))
        grouped = replace(data, train=replace(data.train, store=store))
        try:
            partition_for_tuning(grouped, "rehearsal", 1)
        except InputError:
            continue
        splittable += 1
        for draw in (2, 3, 4):
            partition = partition_for_tuning(grouped, "rehearsal", 1, draw)
            assert not set(partition.train.groups) & set(partition.held_out.groups)
    assert splittable > 20


@pytest.mark.parametrize(("size", "held_out"), [(2, 1), (15, 5), (70, 23), (100, 25), (300, 30)])
def test_only_a_rehearsal_holds_out_more_than_a_tenth_of_a_small_class(size, held_out):
    data = numbered((6, 2, 2), size, 9)
    partition = partition_for_tuning(data, "rehearsal", 1)
    assert counts(partition.held_out)[:4] == [held_out] * 4
    assert counts(partition.train)[:4] == [size - held_out] * 4
    for other in (partition_for_testing(data, 1), partition_for_tuning(data, "spare", 1)):
        assert counts(other.held_out)[:6] == [max(1, size // 10)] * 6


@given(
    sizes=st.tuples(st.integers(3, 9), st.integers(1, 9), st.integers(1, 3)),
    base_images=st.integers(2, 25),
    spare=st.integers(1, 8),
    validation=st.sampled_from(["spare", "rehearsal"]),
    seed=st.integers(0, 99),
)
def test_every_class_is_trained_and_validated_on_different_images(
    sizes, base_images, spare, validation, seed
):
    partition = partition_for_tuning(numbered(sizes, base_images, spare), validation, seed)
    assert not identities(partition.train) & identities(partition.held_out)
    sources = [
        set(zip(images.labels, images.pixels[:, 0, 0, 0], strict=True))
        for images in (partition.train, partition.held_out)
    ]
    assert sources[0] == sources[1]
    assert sorted(label for label, _ in sources[0]) == list(range(sum(partition.task_sizes)))


@pytest.mark.parametrize("validation", ["spare", "rehearsal"])
def test_the_split_follows_its_seed(validation):
    first, again, other = (partition_for_tuning(CIFAR, validation, seed) for seed in (1, 1, 2))
    assert identities(first.held_out) == identities(again.held_out) != identities(other.held_out)


@pytest.mark.parametrize(
    ("data", "validation", "message"),
    [
        (numbered((4, 2), 20, 0), "spare", "none of: c4, c5. Use --validation rehearsal"),
        (numbered((2, 2), 20, 0), "rehearsal", "at least 3 base classes"),
        (numbered((4, 2), 1, 9), "spare", "too few: c0, c1, c2, c3"),
    ],
)
def test_an_impossible_split_is_explained(data, validation, message):
    with pytest.raises(InputError, match=message):
        partition_for_tuning(data, validation, 1)


@pytest.mark.parametrize(("shots", "trained"), [(5, 5), (40, 40), (70, 55), (80, 55)])
def test_a_stand_in_for_a_large_class_keeps_as_many_validation_images_as_the_others(shots, trained):
    tuning = partition_for_tuning(numbered((8, 2), 80, 0, shots), "rehearsal", 1)
    assert counts(tuning.train) == [55] * 6 + [trained] * 2
    assert min(counts(tuning.held_out)) == 25


@pytest.mark.parametrize("small", [6, 7, 8, 9])
def test_stand_ins_take_their_sizes_from_all_new_classes_in_any_order(small):
    data = numbered((6, 4), 80, 0, 40)
    rows = np.flatnonzero(data.train.labels == small)
    uneven = replace(data, listed=data.listed & ~np.isin(range(len(data.train)), rows[5:]))
    assert counts(partition_for_tuning(uneven, "rehearsal", 1).train)[4:] == [14, 40]


def test_full_data_counts_all_labels_of_a_new_class():
    data = numbered((4, 2), 20, spare=7)
    assert [labels_per_class(data, "rehearsal", full) for full in (False, True)] == [
        (5, 5),
        (12, 12),
    ]
