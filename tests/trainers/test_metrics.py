import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import reference
from trainers.runtime.results import SessionScores
from trainers.validation.metrics import (
    base_ratio,
    gacc_area,
    gacc_curve,
    harmonic,
    score_session,
    summarise,
)


@reference("gacc")
def test_gacc_matches_its_authors_code(inputs, outputs):
    rows, ratio = inputs["task_acc"], inputs["ratio"]
    curve = np.mean([gacc_curve(row, ratio) for row in rows], axis=0)
    assert curve == pytest.approx(outputs["curve"], abs=1e-6)
    assert np.mean([gacc_area(row, ratio) for row in rows]) == pytest.approx(outputs["gacc"])


def test_accuracies_count_images_but_base_and_new_average_classes():
    labels = np.array([0, 0, 0, 1, 2, 2, 2, 2, 3])
    guesses = np.array([0, 0, 0, 0, 2, 0, 0, 0, 3])
    assert score_session(guesses, labels, (2, 2)) == SessionScores(
        session=1, acc=pytest.approx(500 / 9), base_acc=50, inc_acc=62.5, task_acc=[75, 40]
    )


def test_the_base_session_has_no_new_accuracy():
    assert score_session(np.array([0, 0]), np.array([0, 1]), (2,)).inc_acc is None


def test_a_perfect_cifar100_model_scores_the_published_ceiling():
    sizes = (60, *[5] * 8)
    sessions = [SessionScores(t, 100, 100, 100 if t else None, [100] * (t + 1)) for t in range(9)]
    metrics = summarise(sessions, sizes)
    assert (metrics["gacc"], metrics["gacc_last"]) == pytest.approx((99.54, 100), abs=0.005)
    assert metrics["aacc"] == metrics["acc_s0"] == metrics["acc_s8"] == 100


def test_the_last_session_alone_has_no_means_over_sessions():
    metrics = summarise([SessionScores(8, 48.1, 78.8, 1.9, [78.8] + [1.9] * 8)], (60, *[5] * 8))
    assert metrics == pytest.approx(
        {
            "gacc_last": 31.77,
            "acc_last": 48.1,
            "base_acc": 78.8,
            "inc_acc": 1.9,
            "harmonic": 3.71,
            "acc_s8": 48.1,
        },
        abs=0.005,
    )


@pytest.mark.parametrize(
    ("sizes", "ratio"), [((60, *[5] * 8), 12), ((100, *[10] * 10), 10), ((7, 2, 1), 4), ((2, 9), 1)]
)
def test_the_base_ratio_follows_the_mean_task_size(sizes, ratio):
    assert base_ratio(sizes) == ratio


def test_the_harmonic_mean_of_two_zeros_is_zero():
    assert harmonic(0, 0) == 0


@given(st.lists(st.floats(0, 100), min_size=2, max_size=11), st.integers(1, 20))
def test_gacc_lies_between_base_and_new_accuracy(task_acc, ratio):
    low, high = sorted([task_acc[0], np.mean(task_acc[1:])])
    assert low - 1e-9 <= gacc_area(task_acc, ratio) <= high + 1e-9
