"""How an epoch is cut into batches."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainers.engine.batches import batch_slices


def sizes(images, batch_size):
    return [part.stop - part.start for part in batch_slices(images, batch_size)]


@pytest.mark.parametrize(
    ("images", "expected"),
    [(130, [64, 33, 33]), (65, [33, 32]), (160, [64, 64, 32]), (128, [64, 64]), (5, [5]), (1, [])],
)
def test_a_small_last_batch_evens_out_with_the_one_before(images, expected):
    assert sizes(images, 64) == expected


@given(st.integers(3, 2000), st.integers(3, 256))
def test_every_image_is_in_one_batch_that_is_at_least_half_full(images, batch_size):
    order, parts = list(range(images)), batch_slices(images, batch_size)
    assert [image for part in parts for image in order[part]] == order
    assert len(parts) == math.ceil(images / batch_size)  # which the schedule counts on
    assert min(images, batch_size) // 2 <= min(sizes(images, batch_size))
    assert max(sizes(images, batch_size)) <= batch_size
