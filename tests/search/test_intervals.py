import numpy as np
import pytest
from scipy import stats

from search.intervals import estimate, paired_bootstrap

LABELS = np.repeat(range(4), 500)


def guesses(accuracy, seed):
    right = np.random.default_rng(seed).random((1, len(LABELS))) < accuracy
    return np.where(right, LABELS, (LABELS + 1) % 4)


def test_the_interval_over_seeds_is_students():
    values = [40.0, 43.0, 41.5]
    assert estimate(values).interval == pytest.approx(
        stats.ttest_1samp(values, 0).confidence_interval()
    )
    assert estimate([40.0]).interval is None


def test_the_bootstrap_agrees_with_the_normal_approximation():
    ours, theirs = guesses(0.7, 1), guesses(0.6, 2)
    gaps = 100 * ((ours == LABELS).astype(int) - (theirs == LABELS))[0]
    expected = stats.norm.interval(0.95, gaps.mean(), stats.sem(gaps))
    assert paired_bootstrap(ours, theirs, LABELS, (2, 2), "acc_last") == pytest.approx(
        expected, abs=0.3
    )


def test_the_bootstrap_is_paired_and_follows_the_metric():
    ours = guesses(0.6, 1)
    better_on_new = np.where(LABELS >= 2, LABELS, ours)
    assert paired_bootstrap(better_on_new, ours, LABELS, (2, 2), "base_acc") == (0, 0)
    assert paired_bootstrap(better_on_new, ours, LABELS, (2, 2), "inc_acc")[0] > 30
