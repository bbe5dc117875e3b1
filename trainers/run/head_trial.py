"""A head trial: one head on the models of every finalist."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

import torch

from spaces.heads import HeadSettings, WideHeadSettings
from spaces.jobs import HeadTrial, Job
from spaces.settings import Technique
from trainers.engine.checkpoints import CheckpointedRun
from trainers.engine.hardware import Hardware
from trainers.heads.headed import Body, Readout
from trainers.run.joint import JointTraining
from trainers.runtime.results import Fold, JobFailed, Metrics
from trainers.validation.judge import Judge
from trainers.validation.session_data import SessionData
from trainers.validation.tuner import base_floor

READOUTS = "readouts"  # in the memo


def try_head(
    trial: HeadTrial, data: SessionData, hardware: Hardware, run: CheckpointedRun
) -> dict[str, Any]:
    """Return the fields of the trial's Result. The finalist with the best mean gives them."""
    parts, (session,) = trial.recipe(), data.sessions("last")
    head, floor = parts.part("head"), base_floor(trial, run)
    judge = Judge(data, session, trial.objective, floor, has_offset=bool(parts.part("balance")))
    results = []
    for finalist in trial.finalists:
        bodies = [_read(job, head, data, hardware, run) for job in trial.models(finalist)]
        if not all(bodies):  # a finalist that diverged on one seed is out
            continue
        with torch.no_grad():
            fits = [
                judge.fit(body.with_head(head).score(own)) for body, own in filter(None, bodies)
            ]
        means = _means([judge.metrics(judge.cross_fitted([fit])) for fit in fits])
        by_half = zip(*map(judge.folds, fits), strict=True)
        folds = [
            Fold(fmean(fold.chosen_by for fold in own), _means([fold.metrics for fold in own]))
            for own in by_half
        ]
        body = finalist.recipe()
        results.append((means, folds, body.keeping([*body.techniques, *parts.techniques])))
    if not results:
        raise JobFailed("No finalist trained on all of its seeds.")
    results = [own for own in results if (own[0]["base_acc"] or 0) >= floor] or results
    means, _, recipe = max(results, key=lambda own: own[0][trial.objective] or 0)
    halves = zip(*(folds for _, folds, _ in results), strict=True)
    return {
        "method": recipe.method,
        "params": recipe.to_params(),
        "metrics": means,
        "folds": [max(half, key=lambda fold: fold.chosen_by) for half in halves],
    }


def _read(
    job: Job, head: Technique | None, data: SessionData, hardware: Hardware, run: CheckpointedRun
) -> tuple[Body, Readout] | None:
    """Return a model and its readout of the validation images. The study's trials share them."""
    is_wide = isinstance(head, HeadSettings) and (head.mirror or head.blocks != "last")
    key, context = f"{job.model_dump_json()} {is_wide}", run.context
    readouts: dict[str, tuple[Body, Readout]] = context.memo.setdefault(READOUTS, {})
    if key not in readouts and (weights := context.artifact(job)):
        joint, (session,) = JointTraining(job, data, hardware, run), data.sessions("last")
        served = [WideHeadSettings() if is_wide else HeadSettings()]
        body = Body(joint, session, joint.restore(weights, session), served)
        body.training = body.training and body.training.on_disk()
        readouts[key] = body, body.read(data.held_out).on_disk()
    return readouts.get(key)  # a failure is not kept, since `retry` may mend it


def _means(runs: Sequence[Metrics]) -> Metrics:
    return {name: fmean(run[name] or 0 for run in runs) for name in runs[0]}
