"""Commands that put workers on the queue."""

import shlex
from collections import Counter
from contextlib import suppress
from typing import Annotated

from typer import Exit, Option

from search.cli import options, tables
from search.cli.progress import ProgressDisplay
from search.cli.terminal import quieten_optuna, say, show
from search.devices import assign_devices
from search.results import read_results, require_study
from spaces.experiment import Validation
from spaces.study import DEFAULT_OBJECTIVE, DEFAULT_SEED, DEFAULT_TRIALS
from storage.database import Database
from storage.errors import Unreachable
from storage.schema import COMPLETE, FAIL, TRIAL
from storage.studies import StudyRow, running_jobs, tally

REFRESH_SECONDS = 0.5


def start(
    taxonomy: Annotated[str, Option(help="The family of techniques to search: reweighting.")],
    name: Annotated[
        str | None, Option(help="The study's name.", show_default="DATASET-TAXONOMY")
    ] = None,
    trials: Annotated[int, Option(help="How many settings to try.")] = DEFAULT_TRIALS,
    objective: Annotated[
        str, Option(help="gacc_last, acc_last, base_acc, inc_acc or harmonic.")
    ] = DEFAULT_OBJECTIVE,
    validation: Annotated[
        Validation | None,
        Option(
            help="Validate new classes on their spare images, or rehearse with base classes.",
            show_default="spare where each new class has 5",
        ),
    ] = None,
    seed: Annotated[int, Option(help="Seed of sampling and of training.")] = DEFAULT_SEED,
    dataset: options.Dataset = "digits",
    backbone: options.Backbone = None,
    epochs: options.Epochs = None,
    precision: options.Precision = "mixed",
    settings: options.Settings = None,
    workers: Annotated[
        int | None,
        Option(help="Local workers; 0 only queues.", show_default="one a GPU, else one a core"),
    ] = None,
    device: options.Device = "auto",
    storage: options.Storage = None,
) -> None:
    """Create a study, or resume the same one, and run it."""
    from search.orchestrator import open_study, plan_study

    quieten_optuna()
    with Database(storage) as db:
        plan = plan_study(
            taxonomy,
            name=name,
            dataset=dataset,
            trials=trials,
            objective=objective,
            seed=seed,
            settings=options.parse_settings(settings),
            backbone=backbone,
            epochs=epochs,
            validation=validation,
            precision=precision,
        )
        devices = assign_devices(device, workers=workers)
        study = open_study(db, plan)
        say(f"Study {study.name} in {db}")
        say(f"{trials} {taxonomy} trials on {tables.experiment_note(plan.definition.experiment)}")

        counts = tally(db, study)
        if counts.unfinished and not devices:
            command = shlex.join(["search", "worker", "--study", study.name])
            say(f"Queued. With the same storage, run: {command}")
            return
        if 0 < counts.unfinished < counts.jobs:
            say(f"Resuming with {counts.trials[COMPLETE]} trials complete.")
        if counts.unfinished:
            _run_study(db, study, devices)
        results = read_results(db, study.name)

    if not results.ranked():
        say(f"Error: every trial failed. Trial 0: {results.trials[0].error}")
        raise Exit(1)
    show(*tables.leaderboard(results))


def worker(
    study: Annotated[str | None, Option(help="Work on one study.", show_default="all")] = None,
    device: options.Device = "auto",
    slots: Annotated[
        int | None,
        Option(help="Trials at once on each device.", show_default="one a GPU, else one a core"),
    ] = None,
    exit_when_idle: Annotated[
        bool, Option("--exit-when-idle", help="Exit once nothing is waiting or running.")
    ] = False,
    storage: options.Storage = None,
) -> None:
    """Attach this machine and work on queued trials."""
    from search.crew import Crew

    quieten_optuna()
    with Database(storage) as db:
        if study is not None:
            require_study(db, study)
        devices = assign_devices(device, slots=slots)
        with Crew(db, devices, study, exit_when_idle) as crew:
            say(f"Attached to {db}. {_describe_workers(devices)}")
            crew.wait()
    say("Nothing is left to do.")


def _run_study(db: Database, study: StudyRow, devices: list[str]) -> None:
    from search.crew import Crew

    say(_describe_workers(devices))
    try:
        with (
            Crew(db, devices, study.name, exit_when_idle=True) as crew,
            ProgressDisplay() as display,
        ):
            while not crew.wait(REFRESH_SECONDS):
                with suppress(Unreachable):  # the workers report an outage and wait it out
                    _show_progress(display, db, study)
    except KeyboardInterrupt:
        say("Stopped. Finished trials are kept; the same command resumes.")
        raise


def _show_progress(display: ProgressDisplay, db: Database, study: StudyRow) -> None:
    counts = tally(db, study)
    running = [
        (
            f"  {f'trial {job.number}' if job.role == TRIAL else job.role} {job.spec['method']}",
            job.progress,
            job.worker or "",
        )
        for job in running_jobs(db, study)
    ]
    done = counts.trials[COMPLETE] + counts.trials[FAIL]
    display.update(
        f"{done} of {counts.trials.total()} trials", counts.progress / counts.jobs, running
    )


def _describe_workers(devices: list[str]) -> str:
    return f"Workers: {', '.join(f'{n} on {device}' for device, n in Counter(devices).items())}."
