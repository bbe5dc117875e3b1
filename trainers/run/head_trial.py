"""A head trial: one head on the models of every finalist."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import NamedTuple

from spaces.heads import TURNED_VIEWS, Blocks, HeadSettings, WideHeadSettings
from spaces.jobs import HeadTrial, Job
from spaces.recipe import Recipe
from spaces.settings import Technique
from trainers.run.joint import JointTraining
from trainers.run.readout import Readout
from trainers.run.tuning import new_tuner
from trainers.run.workspace import Workspace
from trainers.runtime.results import Fold, JobFailed, Metrics, Result
from trainers.validation.tuner import Tuner

READOUTS = "readouts"  # in the memo


class _MeanOverSeeds(NamedTuple):
    recipe: Recipe
    metrics: Metrics
    folds: list[Fold]


def try_head(work: Workspace[HeadTrial]) -> Result:
    """Score the head on each finalist. The one with the best mean gives the result."""
    trial, parts, (session,) = work.job, work.job.recipe(), work.data.sessions("last")
    head, tuners = parts.part("head"), tuners_by_seed(work, session)
    served = _serving(head)
    means = []
    for finalist in trial.finalists:
        readouts = [_read(work, job, session, served) for job in trial.models(finalist)]
        if not all(readouts):  # a finalist that diverged on one seed is out
            continue
        by_seed, folds_by_seed = [], []
        for tuner, readout in zip(tuners, filter(None, readouts), strict=True):
            sweep = tuner.sweep(readout.validate(head)[0])
            by_seed.append(tuner.fair_metrics(sweep))
            folds_by_seed.append(tuner.folds(sweep))
        folds = [_over_seeds(seeds, trial.objective) for seeds in zip(*folds_by_seed, strict=True)]
        trained = finalist.recipe()
        recipe = trained.keeping([*trained.techniques, *parts.techniques])
        means.append(_MeanOverSeeds(recipe, _mean(by_seed), folds))
    if not means:
        raise JobFailed("No finalist trained on all of its seeds.")
    floor = fmean(tuner.floor for tuner in tuners)
    means = [mean for mean in means if (mean.metrics["base_acc"] or 0) >= floor] or means
    best = max(means, key=lambda mean: mean.metrics[trial.objective] or 0)
    by_round = zip(*(mean.folds for mean in means), strict=True)
    return work.result(
        method=best.recipe.method,
        params=best.recipe.to_params(),
        metrics=best.metrics,
        folds=[max(folds, key=lambda fold: fold.chosen_by) for folds in by_round],
    )


def tuners_by_seed(work: Workspace[HeadTrial], session: int) -> list[Tuner]:
    """Rehearsals overlap, and an image that chooses in one must not score that in another."""
    tuners: list[Tuner] = []
    for experiment in work.job.experiments():
        own = replace(work, job=work.job.model_copy(update={"experiment": experiment}))
        tuners.append(new_tuner(own, own.data, session, earlier=tuners[-1].dealt if tuners else ()))
    return tuners


def _serving(head: Technique | None) -> list[HeadSettings]:
    """Return heads that read what this one does. Most trials get the same, and share a readout."""
    if not isinstance(head, HeadSettings):
        return [HeadSettings()]
    turns = head.model_dump(include=set(TURNED_VIEWS))
    if head.blocks == "last" and not head.mirror:
        return [HeadSettings(**turns)]
    kinds: list[Blocks] = ["patches"] if head.blocks == "patches" else ["two-stages", "grid"]
    return [WideHeadSettings(blocks=blocks, **turns) for blocks in kinds]


def _read(
    work: Workspace[HeadTrial], job: Job, session: int, served: list[HeadSettings]
) -> Readout | None:
    """Return the readout of a job's model, which the study's trials share. None if it failed."""
    key, context = f"{job.model_dump_json()} {served}", work.run.context
    readouts: dict[str, Readout] = context.memo.setdefault(READOUTS, {})
    if key not in readouts and (weights := context.artifact(job.holder_of_weights())):
        joint = JointTraining(Workspace(job, work.dataset, work.hardware, work.run))
        model = joint.restore(weights, session)
        readouts[key] = Readout(joint, session, model, served, joint.data)
        readouts[key].move_to_disk()
    return readouts.get(key)  # a failure is not kept, since `retry` may mend it


def _over_seeds(folds: Sequence[Fold], objective: str) -> Fold:
    runs = [fold.metrics for fold in folds]
    by_seed = tuple(run[objective] or 0 for run in runs)
    return Fold(fmean(fold.chosen_by for fold in folds), _mean(runs), by_seed)


def _mean(runs: Sequence[Metrics]) -> Metrics:
    return {name: fmean(run[name] or 0 for run in runs) for name in runs[0]}
