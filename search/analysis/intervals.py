"""How sure a mean or a difference is: over training seeds, and over the scored images."""

from collections.abc import Callable, Mapping, Sequence
from statistics import fmean, stdev

import numpy as np
from numpy.typing import NDArray

from search.records import Estimate
from spaces.experiment import Experiment, Split
from spaces.study import StudyDefinition
from storage.database import Database
from storage.studies import JobRow, read_predictions
from trainers.data.dataset import Indices
from trainers.data.splits import rehearsed_sizes
from trainers.evaluation.metrics import base_ratio, class_balanced, score_counts, summarise

RESAMPLES = 2000
Interval = tuple[float, float]
Metric = Callable[[Indices, Indices], float | None]  # of each class's right answers and images


def estimate(values: Sequence[float]) -> Estimate:
    from scipy.special import stdtrit  # slow to import, and needed once a search

    mean, seeds = fmean(values), len(values)
    if seeds < 2:
        return Estimate(mean=mean, interval=None, seeds=seeds)
    half = float(stdtrit(seeds - 1, 0.975)) * stdev(values) / seeds**0.5
    return Estimate(mean=mean, interval=(mean - half, mean + half), seeds=seeds)


def estimates(runs: Sequence[Mapping[str, float | None]]) -> dict[str, Estimate]:
    """Estimate each metric over the runs that have it."""
    names = dict.fromkeys(name for run in runs for name in run)
    found = {name: [v for run in runs if (v := run.get(name)) is not None] for name in names}
    return {name: estimate(values) for name, values in found.items() if values}


def metric_on(split: Split, name: str, experiment: Experiment) -> Metric:
    """Return the metric as a job on this split computes it after its last session."""
    sizes, ratio = experiment.task_sizes, base_ratio(experiment.task_sizes)
    if split == "validation" and experiment.validation == "rehearsal":
        sizes = rehearsed_sizes(sizes)

    def metric(hits: Indices, totals: Indices) -> float | None:
        scores = score_counts(hits, totals, sizes)
        scores = scores if split == "test" else class_balanced(scores, sizes)
        return summarise([scores], sizes, ratio)[name]

    return metric


def paired_bootstrap(ours: Indices, theirs: Indices, labels: Indices, metric: Metric) -> Interval:
    """Return the 95% interval of a difference of means over seeds, from predictions [seed, image].

    Both sides see the same resampled images, drawn within each class as a test set's are.
    """
    rng, totals = np.random.default_rng(0), np.bincount(labels)
    right = np.concatenate([ours, theirs]) == labels
    hits = np.empty((RESAMPLES, len(right), len(totals)), np.int64)
    for label, total in enumerate(totals):
        times_drawn = rng.multinomial(total, np.full(total, 1 / total), size=RESAMPLES)
        hits[:, :, label] = times_drawn @ right[:, labels == label].T

    values: NDArray[np.float64] = np.array([[metric(run, totals) for run in own] for own in hits])
    differences = values[:, : len(ours)].mean(axis=1) - values[:, len(ours) :].mean(axis=1)
    low, high = np.percentile(differences, [2.5, 97.5]).tolist()
    return low, high


def over_images(
    db: Database, study: StudyDefinition, pairs: Sequence[tuple[JobRow, JobRow]]
) -> Interval:
    """Bootstrap the objective's difference, from pairs of jobs that scored the same images."""
    stored = [[read_predictions(db, job) for job in side] for side in zip(*pairs, strict=True)]
    ours, theirs = (np.array([job["predictions"] for job in side]) for side in stored)
    metric = metric_on(pairs[0][0].spec["split"], study.objective, study.experiment)
    return paired_bootstrap(ours, theirs, np.array(stored[0][0]["labels"]), metric)


def may_be_zero(interval: Interval | None) -> bool:
    return interval is None or interval[0] <= 0 <= interval[1]
