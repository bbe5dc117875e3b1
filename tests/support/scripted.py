"""The real queue and planner, with scripted scores in place of training."""

from dataclasses import asdict

import numpy as np

import search
from search.execution.searches import advance
from search.results.results import read_results
from spaces.jobs import parse_job
from storage.database import Database
from storage.mirror import Mirror
from storage.queue import Scope, claim, open_searches
from trainers.data.splits import rehearsed_sizes
from trainers.validation.metrics import base_ratio, score_session, summarise

SIZES = (6, 2, 2)


MERIT = {
    "cmo": 3,
    "balanced-batch": 2,
    "deepsmote": 1,
    "ldam": 9,
    "etf": 8,
    "balanced-softmax": 4,
    "imbsam": 1,
}


def merit(recipe):
    return 30 + sum(MERIT.get(part.name, 0) for part in recipe.techniques)


def work_off(accuracy, url=None, rounds=100, **result):
    """`accuracy(job, recipe)` gives each job's whole percentage, or None to fail it.

    A pair of percentages is for the base and the new classes.

    A round finishes the queued jobs, and then plans what follows them.
    """
    with Database(url) as db:
        mirror = Mirror(db)
        for _ in range(rounds):
            if not (roots := open_searches(db, Scope())):
                return
            for job in iter(lambda: claim(db, "scripted", Scope()), None):
                finish(job, accuracy, **result)
            for root in roots:
                advance(mirror, root)


def finish(claimed, accuracy, folds=None, base_session_acc=None, artifact=None, protocol=None):
    """`folds(job, recipe)` gives a head trial's objective on a half, then the other's by seed."""
    job = parse_job(claimed.spec)
    recipe = job.recipe()
    if job.kind == "head-trial":
        body = job.finalists[-1].recipe()
        recipe = body.keeping([*body.techniques, *recipe.techniques])
    if (percent := 0 if job.kind in ("generator", "stage") else accuracy(job, recipe)) is None:
        claimed.fail("diverged", [])
        return
    is_rehearsal = (job.split, job.experiment.validation) == ("validation", "rehearsal")
    every = rehearsed_sizes(SIZES) if is_rehearsal else SIZES
    sizes = every[: job.sessions + 1] if isinstance(getattr(job, "sessions", None), int) else every
    labels = np.repeat(range(sum(sizes)), 100)
    base, new = percent if isinstance(percent, tuple) else (percent, percent)
    is_right = np.arange(len(labels)) % 100 < np.where(labels < sizes[0], base, new)
    predictions = np.where(is_right, labels, np.roll(labels, 100))
    scores = score_session(predictions, labels, sizes)
    result = {
        "method": recipe.method,
        "params": recipe.to_params(),
        "metrics": (metrics := summarise([scores], every, base_ratio(SIZES))),
        "validation_metrics": metrics,
        "sessions": [asdict(scores)],
        "scored_on": getattr(job, "test_fingerprint", None),
    }
    if base_session_acc and recipe.part("fscil"):
        result["base_session_acc"] = base_session_acc
    if protocol:
        result["protocol"] = protocol(job, recipe)
    if folds and job.kind == "head-trial":
        halves = folds(job, recipe)
        result["folds"] = [
            {"chosen_by": own, "metrics": {job.objective: np.mean(by_seed)}, "by_seed": by_seed}
            for own, *by_seed in halves
        ]
    per_image = {"labels": labels.tolist(), "predictions": predictions.tolist()}
    claimed.complete(
        result["metrics"].get(getattr(job, "objective", None)), result, [], per_image, artifact
    )


def run_all(accuracy, url=None, **options):
    search.start(
        "all", name="s", workers=0, storage=url, **{"trials": 4, "paper_only": True} | options
    )
    work_off(accuracy, url)
    with Database(url) as db:
        return read_results(db, "s").verdict
