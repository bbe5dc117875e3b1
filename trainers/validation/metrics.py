"""Accuracies, all in percent. docs/glossary.md defines them."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import cast

import numpy as np

from trainers.data.dataset import Indices
from trainers.runtime.results import RIGHT, WRONG, Metrics, SessionScores


def marks_of(predictions: Indices, labels: Indices) -> str:
    """Return a letter for each image: RIGHT or WRONG."""
    return "".join(np.where(predictions == labels, RIGHT, WRONG))


def score_session(
    predictions: Indices, labels: Indices, task_sizes: Sequence[int]
) -> SessionScores:
    """Score the tasks so far, on those of their classes that have images."""
    hits = np.bincount(labels[predictions == labels], minlength=sum(task_sizes))
    return score_counts(hits, np.bincount(labels, minlength=sum(task_sizes)), task_sizes)


def score_counts(hits: Indices, totals: Indices, task_sizes: Sequence[int]) -> SessionScores:
    """Score from each class's number of right answers and of images."""
    measured, session = np.flatnonzero(totals), len(task_sizes) - 1
    recalls, is_new = 100 * hits[measured] / totals[measured], measured >= task_sizes[0]
    starts = np.cumsum([0, *task_sizes[:-1]])
    by_task = zip(np.add.reduceat(hits, starts), np.add.reduceat(totals, starts), strict=True)
    return SessionScores(
        session=session,
        # Without any new class, it would be the base classes' accuracy under another name.
        acc=float(100 * hits.sum() / totals.sum()) if is_new.any() or not session else None,
        base_acc=fmean(recalls[~is_new]),
        inc_acc=fmean(recalls[is_new]) if is_new.any() else None,
        task_acc=[float(100 * right / total) if total else None for right, total in by_task],
    )


def class_balanced(scores: SessionScores, task_sizes: Sequence[int]) -> SessionScores:
    """Count each class once, since the sizes of validation classes are an accident."""
    if scores.inc_acc is None:
        return scores
    new_share = 1 - task_sizes[0] / sum(task_sizes[: scores.session + 1])
    return replace(scores, acc=(1 - new_share) * scores.base_acc + new_share * scores.inc_acc)


def summarise(
    sessions: Sequence[SessionScores], task_sizes: Sequence[int], ratio: int | None = None
) -> Metrics:
    """Compute a job's metrics. Means over sessions exist only if every session was scored."""
    last, ratio = sessions[-1], ratio or base_ratio(task_sizes)
    metrics = {
        "gacc_last": gacc_area(last.task_acc, ratio),
        "acc_last": last.acc,
        "base_acc": last.base_acc,
        "inc_acc": last.inc_acc,
        "harmonic": None if last.inc_acc is None else harmonic(last.base_acc, last.inc_acc),
    }
    if len(sessions) == len(task_sizes):
        metrics["aacc"] = _mean([session.acc for session in sessions])
        metrics["gacc"] = _mean([gacc_area(session.task_acc, ratio) for session in sessions])
    return metrics | {f"acc_s{session.session}": session.acc for session in sessions}


def harmonic(base: float, new: float) -> float:
    return 2 * base * new / (base + new) if base + new else 0.0


def base_ratio(task_sizes: Sequence[int]) -> int:
    """Return R: how many new tasks of mean size fit into the base task."""
    base, *new = task_sizes
    return max(1, base * len(new) // sum(new))


def gacc_curve(task_acc: Sequence[float], ratio: int) -> list[float]:
    """Return the accuracy when the base task counts as 0, 1, …, R tasks (Tang et al., 2024)."""
    base, *new = task_acc
    return [
        (weight * base + sum(new)) / (weight + len(new)) if weight or new else 0.0
        for weight in range(ratio + 1)
    ]


def gacc_area(task_acc: Sequence[float | None], ratio: int) -> float | None:
    """Return the mean of that curve over tasks that have images, or None if no new one has."""
    measured = [accuracy for accuracy in task_acc if accuracy is not None]
    if len(measured) < min(2, len(task_acc)):
        return None
    return float(np.trapezoid(gacc_curve(measured, ratio))) / ratio


def _mean(values: Sequence[float | None]) -> float | None:
    return None if None in values else fmean(cast(Sequence[float], values))
