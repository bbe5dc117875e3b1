import numpy as np
import pytest
from scipy import stats

from search.analysis.intervals import estimate, metric_on, paired_bootstrap
from tests.support.jobs import digits, make_job
from trainers.run import LocalContext

LABELS = np.repeat(range(4), 500)


def metric(name):
    experiment = make_job(digits()).experiment.model_copy(update={"task_sizes": (2, 2)})
    return metric_on("test", name, experiment)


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
    assert paired_bootstrap(ours, theirs, LABELS, metric("acc_last")) == pytest.approx(
        expected, abs=0.3
    )


def test_the_bootstrap_is_paired_and_follows_the_metric():
    ours = guesses(0.6, 1)
    better_on_new = np.where(LABELS >= 2, LABELS, ours)
    assert paired_bootstrap(better_on_new, ours, LABELS, metric("base_acc")) == (0, 0)
    assert paired_bootstrap(better_on_new, ours, LABELS, metric("inc_acc"))[0] > 30


@pytest.mark.parametrize(
    ("split", "validation"),
    [("test", "spare"), ("validation", "spare"), ("validation", "rehearsal")],
)
def test_the_resampled_metric_is_the_one_that_the_job_reported(split, validation):
    job = make_job(digits(), "balanced-softmax", split=split, epochs=1)
    experiment = job.experiment.model_copy(update={"validation": validation})
    result = LocalContext(digits(), "cpu").run(job.model_copy(update={"experiment": experiment}))
    labels = np.array(result.labels)
    counts = np.bincount(labels, labels == result.predictions), np.bincount(labels)
    for name in ("gacc_last", "acc_last", "harmonic"):
        assert metric_on(split, name, experiment)(*counts) == pytest.approx(result.metrics[name])
