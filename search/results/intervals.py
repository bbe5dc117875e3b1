"""How sure a mean over runs is, and a difference between stored runs."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean, stdev
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from search.records import CrossedEstimate, Estimate
from search.results.crossed import (
    Floats,
    Metric,
    class_worth,
    half_width,
    over_stand_ins,
    student,
    varied_axes,
)
from spaces.experiment import Experiment, Split
from spaces.runs import Replicate
from storage.database import Database
from storage.studies import JobRow, read_predictions
from trainers.data.dataset import Indices
from trainers.data.splits import rehearsed_sizes
from trainers.runtime.results import RIGHT
from trainers.validation.metrics import base_ratio, class_balanced, score_counts, summarise

Interval = tuple[float, float]
Jobs = Mapping[int, JobRow]  # one run's, by the sessions that they scored
OVER_SESSIONS = {"aacc": "acc_last", "gacc": "gacc_last"}  # and what each is the mean of


def estimate(by_run: Mapping[Replicate, float], lowest: float = -100) -> Estimate:
    """Return the mean with an interval over every axis that varies, cut to what points can be."""
    runs, values = list(by_run), list(by_run.values())
    halves = [
        student(stdev(fmean(values[n] for n in places) for places in levels), len(levels))
        for levels in varied_axes(runs)
    ]
    mean = fmean(values)
    interval = _around(mean, math.hypot(*halves), lowest) if halves else None
    seeds, orders, draws = (len(set(axis)) for axis in zip(*runs, strict=True))
    if orders == draws == 1:
        return Estimate(mean=mean, interval=interval, seeds=seeds)
    return CrossedEstimate(
        mean=mean, interval=interval, seeds=seeds, class_orders=orders, shot_draws=draws
    )


def estimates(by_run: Mapping[Replicate, Mapping[str, float | None]]) -> dict[str, Estimate]:
    """Estimate each metric over the runs that have it."""
    by_name: dict[str, dict[Replicate, float]] = defaultdict(dict)
    for run, metrics in by_run.items():
        for name, value in metrics.items():
            by_name[name] |= {} if value is None else {run: value}
    return {name: estimate(values, lowest=0) for name, values in by_name.items() if values}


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
    gains: Mapping[Replicate, float],
    pairs: Mapping[Replicate, tuple[Jobs, Jobs]],
    shares_stand_ins: bool,
) -> tuple[Interval | None, Interval | None]:
    """Return two intervals of the mean of `gains`: over runs and images, and over images alone.

    `pairs` are runs that scored the same images, in whichever class order. Both intervals are None
    if a run has not kept its answers in a session that the metric needs.
    """
    by_order = defaultdict(list)
    for run, pair in pairs.items():
        by_order[run.class_order].append(pair)
    by_image, worth = [], []
    for of_order in by_order.values():
        ours, theirs = (_parts(db, experiment, name, side) for side in zip(*of_order, strict=True))
        if not (ours and theirs):
            return None, None
        by_image.append(ours.by_image - theirs.by_image)
        worth.append(np.maximum(ours.worth, theirs.worth))
        labels = ours.labels  # any order's, as they only tell the classes apart
    runs, values = list(gains), np.array(list(gains.values()))
    mean, images = fmean(values), (np.concatenate(by_image), labels, np.mean(worth, axis=0))
    over_both = half_width(values, runs, *images)
    over_images = half_width(values[:1], runs[:1], *images)  # one run has no spread
    if shares_stand_ins:
        base_classes = rehearsed_sizes(experiment.task_sizes)[0]
        over_both = np.hypot(over_both, over_stand_ins(images[0], labels, base_classes))
    return _around(mean, float(over_both)), _around(mean, float(over_images))


class _Parts(NamedTuple):
    by_image: Floats  # [run, image]: what each image adds to a metric
    worth: Floats  # [image]: the most that it could add
    labels: Indices


def _parts(db: Database, experiment: Experiment, name: str, runs: Sequence[Jobs]) -> _Parts | None:
    """Split the metric of one class order's runs among the images, if they kept their answers."""
    last = runs[0][max(runs[0])]
    stored = read_predictions(db, last)
    split, labels = last.spec["split"], np.array(stored["labels"])
    sizes = _task_sizes(split, experiment)
    sessions = range(len(sizes))[0 if name in OVER_SESSIONS else -1 :]
    by_image, worth = np.zeros((len(runs), len(labels))), np.zeros(len(labels))
    answers = [_right_answers(db, jobs, sessions) for jobs in runs]
    for session in sessions:
        if not all(session in run for run in answers):
            return None
        right = np.array([run[session] for run in answers])
        classes = sum(sizes[: session + 1])
        seen = labels < classes
        slopes = class_worth(
            metric_on(split, OVER_SESSIONS.get(name, name), experiment, session),
            np.bincount(labels[seen], right.mean(axis=0), classes).astype(float),
            np.bincount(labels[seen], minlength=classes),
        )[labels[seen]] / len(sessions)
        by_image[:, seen] += right * slopes
        worth[seen] += slopes
    parts = _Parts(by_image, worth, labels)
    return _by_group(parts, np.array(stored["groups"])) if stored.get("groups") else parts


def _by_group(parts: _Parts, groups: Indices) -> _Parts:
    """Count the images of one scene as one, since they are right or wrong together."""
    by_group = np.array([np.bincount(groups, of_run) for of_run in parts.by_image], float)
    first = np.unique(groups, return_index=True)[1]
    return _Parts(by_group, np.bincount(groups, parts.worth).astype(float), parts.labels[first])


def _around(mean: float, half: float, lowest: float = -100) -> Interval:
    return max(float(lowest), mean - half), min(100.0, mean + half)


def _task_sizes(split: Split, experiment: Experiment) -> tuple[int, ...]:
    sizes = experiment.task_sizes
    return rehearsed_sizes(sizes) if experiment.rehearses(split) else sizes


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
