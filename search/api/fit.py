"""From a folder of photos to the best model."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from search.api.files import require_new
from search.api.follower import TrialFeed
from search.api.saving import model_of_fit, write_model
from search.api.studies import see_through
from search.api.use_case import use_case
from search.execution.devices import assign_devices, find_devices, memory_to_share
from search.planning.fit_plan import TUNINGS, forecast, least_seconds
from search.planning.fits import draft_fit
from search.planning.orchestrator import propose
from search.records import FitPlan, FitResult, FitStage, StudyStatus
from search.render.fit_answer import as_time, fit_answer, savings
from search.render.remedies import report_command
from search.render.subject import Subject
from search.render.terminal import say
from search.requests.fit import FitRequest
from search.results.fit import final_choice, retraining_gain
from search.results.history import History
from search.results.results import read_results
from search.results.status import read_statuses
from spaces.fit import FitDefinition
from storage.database import Database
from trainers.run.footprint import FROZEN_JOB_BYTES, memory_bytes
from trainers.runtime.results import JobFailed


@use_case(FitRequest)
def fit(request: FitRequest) -> FitResult | StudyStatus | FitPlan:
    """Find the best model for a folder of photos within a time, and save it.

    With `workers=0`, or if the study is cancelled, the answer is its `StudyStatus`. The same call
    saves the model once workers have finished it. With `dry_run=True` the answer is a `FitPlan`.

    Example:
        found = search.fit("images", save="photos.safetensors", time="10m")
        print(found.accuracy.value, found.classes[0].name)
    """
    require_new(file := Path(request.save))
    devices = assign_devices(request.device, workers=request.workers)
    with Database(request.storage) as db:
        free = partial(memory_to_share, devices, request.workers)
        timed = devices or find_devices(request.device)[:1]
        draft = draft_fit(db, request, timed, free)
        study, proposed = draft.definition, propose(db, draft)
        assert isinstance(study, FitDefinition)
        needed = least_seconds(study)
        if needed > study.order.seconds and not proposed.studies:
            say(f"Warning: even a frozen backbone needs more than --time: about {as_time(needed)}.")
        if request.dry_run:
            return _plan(draft.name, study, proposed, timed)
        for line in () if proposed.studies else savings(study):
            say(line)
        feed = TrialFeed(db, proposed, None)
        see_through(db, draft, study.describe(), devices, request, feed)

        results = read_results(db, draft.name)
        if results.is_open:
            say("Once it has finished, the same command saves the model.")
            return read_statuses(db, draft.name)[0]
        if not (chosen := final_choice(results.history)):
            error = next(trial.error for trial in reversed(results.trials) if trial.error)
            raise JobFailed(f"there is no model, because trials failed. The last one: {error}")
        answer = fit_answer(Subject(results))
        model = model_of_fit(db, results, request.data_folder, find_devices(request.device)[0])
    private_file = write_model(model, file)
    assert private_file
    say(f"To see its mistakes: {report_command(draft.name)}")
    return FitResult(
        study=draft.name,
        file=file,
        private_file=private_file,
        backbone=chosen.experiment.backbone,
        image_size=chosen.experiment.image_size or 0,
        finetune=str(chosen.experiment.finetune),
        head=chosen.job.head_label,
        accuracy=chosen.overall,
        large=chosen.large,
        small=chosen.small,
        classes=tuple(answer.subject.review.classes),
        retraining_gain=retraining_gain(results.history),
        rule=model.card.rule,
        answer=tuple(answer.findings),
        advice=tuple(answer.advice),
    )


def _plan(name: str, fit: FitDefinition, history: History, devices: Sequence[str]) -> FitPlan:
    preparing = FitStage(stage="preparing", trials=0, trainings=0, seconds=fit.preparing_seconds)
    stages = forecast(fit, history)
    tuned = (how for how in TUNINGS if any(stage.stage == how for stage in stages))
    jobs = [fit.trials(fit.backbones[0], how, 1)[0].finetuning(None) for how in tuned]
    return FitPlan(
        study=name,
        images=sum(fit.class_sizes),
        classes=len(fit.class_sizes),
        image_sizes={b.experiment.backbone: b.experiment.image_size or 0 for b in fit.backbones},
        stages=tuple(stages if history.studies else [preparing, *stages]),
        devices=tuple(devices[: fit.workers]),
        memory_bytes=max(map(memory_bytes, jobs), default=FROZEN_JOB_BYTES),
        notes=tuple(savings(fit)),
    )
