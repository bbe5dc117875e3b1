"""How sure a mean over seeds is, and a difference between stored runs."""

from collections.abc import Mapping, Sequence
from statistics import fmean, stdev

import numpy as np
from numpy.typing import NDArray

from search.records import Estimate
from search.results.crossed import Metric, class_worth, half_width
from spaces.experiment import Experiment, Split
from storage.database import Database
from storage.studies import JobRow, read_predictions
from trainers.data.dataset import Indices
from trainers.data.splits import rehearsed_sizes
from trainers.runtime.results import RIGHT
from trainers.validation.metrics import base_ratio, class_balanced, score_counts, summarise

Interval = tuple[float, float]
Jobs = Mapping[int, JobRow]  # one seed's, by the sessions that they scored
OVER_SESSIONS = {"aacc": "acc_last", "gacc": "gacc_last"}  # and what each is the mean of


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
    by_name = {name: [run.get(name) for run in runs] for name in names}
    known = {name: [v for v in values if v is not None] for name, values in by_name.items()}
    return {name: estimate(values, lowest=0) for name, values in known.items() if values}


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


def paired_intervals(
    db: Database,
    experiment: Experiment,
    name: str,
    gains: Sequence[float],
    pairs: Sequence[tuple[Jobs, Jobs]],
) -> tuple[Interval | None, Interval | None]:
    """Return two intervals of the mean of `gains`: over seeds and images, and over images alone.

    `pairs` are runs that scored the same images. Both intervals are None if a run has not kept its
    answers in a session that the metric needs.
    """
    last = pairs[0][0][max(pairs[0][0])]
    split, labels = last.spec["split"], np.array(read_predictions(db, last)["labels"])
    sizes = _task_sizes(split, experiment)
    sessions = range(len(sizes))[0 if name in OVER_SESSIONS else -1 :]
    by_image, worth = np.zeros((2, len(pairs), len(labels))), np.zeros((2, len(labels)))
    for side, runs in enumerate(zip(*pairs, strict=True)):
        answers = [_right_answers(db, jobs, sessions) for jobs in runs]
        for session in sessions:
            if not all(session in run for run in answers):
                return None, None
            right = np.array([run[session] for run in answers])
            classes = sum(sizes[: session + 1])
            seen = labels < classes
            slopes = class_worth(
                metric_on(split, OVER_SESSIONS.get(name, name), experiment, session),
                np.bincount(labels[seen], right.mean(axis=0), classes).astype(float),
                np.bincount(labels[seen], minlength=classes),
            )[labels[seen]] / len(sessions)
            by_image[side][:, seen] += right * slopes
            worth[side][seen] += slopes
    mean, images = fmean(gains), (by_image[0] - by_image[1], labels, worth.max(axis=0))
    over_both = half_width(np.array(gains), *images)
    over_images = half_width(np.array([mean]), *images)  # one value has no spread over seeds
    return _around(mean, float(over_both)), _around(mean, float(over_images))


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
