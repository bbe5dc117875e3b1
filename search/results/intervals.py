"""How sure a mean over seeds is, and a difference between stored runs."""

from collections.abc import Mapping, Sequence
from statistics import fmean, stdev

import numpy as np
from numpy.typing import NDArray

from search.records import Estimate
from search.results.crossed import Metric, class_worth, half_width
from spaces.experiment import Experiment, Split
from spaces.study import StudyDefinition
from storage.database import Database
from storage.studies import JobRow, read_predictions
from trainers.data.dataset import Indices
from trainers.data.splits import rehearsed_sizes
from trainers.runtime.results import RIGHT
from trainers.validation.metrics import base_ratio, class_balanced, score_counts, summarise

RESAMPLES = 2000
Interval = tuple[float, float]
Jobs = Mapping[int, JobRow]  # one seed's, by the sessions that they scored
OVER_SESSIONS = {"aacc": "acc_last", "gacc": "gacc_last"}  # and what each is the mean of
LINEAR = ("gacc_last", "acc_last", "base_acc", "inc_acc")  # in each class's right answers


def estimate(values: Sequence[float], lowest: float = -100) -> Estimate:
    """Return the mean over seeds with Student's interval, cut to what points can be."""
    from scipy.special import stdtrit  # slow to import, and needed once a search

    mean, seeds = fmean(values), len(values)
    if seeds < 2:
        return Estimate(mean=mean, interval=None, seeds=seeds)
    half = float(stdtrit(seeds - 1, 0.975)) * stdev(values) / seeds**0.5
    return Estimate(mean=mean, interval=_around(mean, half, lowest), seeds=seeds)


def estimates(runs: Sequence[Mapping[str, float | None]]) -> dict[str, Estimate]:
    """Estimate each metric over the runs that have it."""
    names = dict.fromkeys(name for run in runs for name in run)
    found = {name: [v for run in runs if (v := run.get(name)) is not None] for name in names}
    return {name: estimate(values, lowest=0) for name, values in found.items() if values}


def metric_on(
    split: Split, name: str, experiment: Experiment, session: int | None = None
) -> Metric:
    """Return the metric as a job on this split computes it after a session, by default its last."""
    sizes, ratio = _task_sizes(split, experiment), base_ratio(experiment.task_sizes)
    sizes = sizes if session is None else sizes[: session + 1]

    def metric(hits: Indices, totals: Indices) -> float | None:
        scores = score_counts(hits, totals, sizes)
        scores = scores if split == "test" else class_balanced(scores, sizes)
        return summarise([scores], sizes, ratio)[name]

    return metric


def over_seeds_and_images(
    db: Database,
    experiment: Experiment,
    name: str,
    gains: Sequence[float],
    pairs: Sequence[tuple[Jobs, Jobs]],
) -> Interval | None:
    """Return the interval of the mean of `gains`, from pairs of runs that scored the same images.

    Return None if a run has not kept its answers in a session that the metric needs.
    """
    last = pairs[0][0][max(pairs[0][0])]
    split, labels = last.spec["split"], np.array(read_predictions(db, last)["labels"])
    sizes = _task_sizes(split, experiment)
    sessions = range(len(sizes))[0 if name in OVER_SESSIONS else -1 :]
    by_image, worth = np.zeros((2, len(pairs), len(labels))), np.zeros((2, len(labels)))
    for side, runs in enumerate(zip(*pairs, strict=True)):
        answers = [_right_answers(db, jobs, sessions) for jobs in runs]
        for session in sessions:
            if not all(session in own for own in answers):
                return None
            right = np.array([own[session] for own in answers])
            seen = labels < (classes := sum(sizes[: session + 1]))
            slopes = class_worth(
                metric_on(split, OVER_SESSIONS.get(name, name), experiment, session),
                np.bincount(labels[seen], right.mean(axis=0), classes).astype(float),
                np.bincount(labels[seen], minlength=classes),
            )[labels[seen]] / len(sessions)
            by_image[side][:, seen] += right * slopes
            worth[side][seen] += slopes
    half = half_width(np.array(gains), by_image[0] - by_image[1], labels, worth.max(axis=0))
    return _around(fmean(gains), float(half))


def paired_bootstrap(
    ours: Indices,
    theirs: Indices,
    labels: Indices,
    metric: Metric,
    classes: int = 0,
    is_linear: bool = False,
) -> Interval:
    """Return the 95% interval of a difference of means over seeds, from predictions [seed, image].

    Both sides see the same resampled images, drawn within each class as a test set's are.
    """
    rng, totals = np.random.default_rng(0), np.bincount(labels, minlength=classes)
    right = np.concatenate([ours, theirs]) == labels
    hits = np.zeros((RESAMPLES, len(right), len(totals)), np.int64)
    for label in np.flatnonzero(totals):
        total = totals[label]
        times_drawn = rng.multinomial(total, np.full(total, 1 / total), size=RESAMPLES)
        hits[:, :, label] = times_drawn @ right[:, labels == label].T

    if is_linear:  # then each right answer of a class adds the same
        values = hits @ np.array([metric(one, totals) for one in np.eye(len(totals), dtype=int)])
    else:
        values = np.array([[metric(run, totals) for run in own] for own in hits])
    differences = values[:, : len(ours)].mean(axis=1) - values[:, len(ours) :].mean(axis=1)
    low, high = np.percentile(differences, [2.5, 97.5]).tolist()
    return low, high


def over_images(
    db: Database, study: StudyDefinition, pairs: Sequence[tuple[JobRow, JobRow]]
) -> Interval:
    """Bootstrap the objective's difference for a verdict's JSON. Nothing is decided by it."""
    stored = [[read_predictions(db, job) for job in side] for side in zip(*pairs, strict=True)]
    ours, theirs = (np.array([job["predictions"] for job in side]) for side in stored)
    metric = metric_on(split := pairs[0][0].spec["split"], study.objective, study.experiment)
    classes = sum(_task_sizes(split, study.experiment))
    labels, is_linear = np.array(stored[0][0]["labels"]), study.objective in LINEAR
    return paired_bootstrap(ours, theirs, labels, metric, classes, is_linear)


def may_be_zero(interval: Interval | None) -> bool:
    return interval is None or interval[0] <= 0 <= interval[1]


def _around(mean: float, half: float, lowest: float = -100) -> Interval:
    return max(float(lowest), mean - half), min(100.0, mean + half)


def _task_sizes(split: Split, experiment: Experiment) -> tuple[int, ...]:
    is_rehearsal = split == "validation" and experiment.validation == "rehearsal"
    return rehearsed_sizes(experiment.task_sizes) if is_rehearsal else experiment.task_sizes


def _right_answers(db: Database, jobs: Jobs, sessions: range) -> dict[int, NDArray[np.bool_]]:
    """Return, for each session that they kept, which images a run's jobs got right."""
    found = {}
    # Each job once, under the last session that it scored.
    for last in {job.id: session for session, job in sorted(jobs.items())}.values():
        if last in sessions:
            stored = read_predictions(db, jobs[last])
            found[last] = np.array(stored["predictions"]) == stored["labels"]
            for session, marks in enumerate(stored.get("earlier_marks", ())):
                found[session] = np.frombuffer(marks.encode(), "S1") == RIGHT.encode()
    return found
