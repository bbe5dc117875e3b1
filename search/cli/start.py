"""`search start`."""

import shlex
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Context, Exit, Option

from search.analysis.results import job_label, read_results, require_study
from search.cli import options
from search.cli.dry_run import show_costs
from search.cli.results import show_best
from search.cli.tables import experiment_note
from search.execution.devices import assign_devices, describe_workers, find_devices
from search.reporting.progress import ProgressDisplay
from search.reporting.terminal import quieten_optuna, say
from spaces.experiment import choices_in
from spaces.study import DEFAULT_OBJECTIVE, DEFAULT_SEED, DEFAULT_TRIALS
from storage.database import Database
from storage.errors import Unreachable
from storage.schema import COMPLETE, FAIL, TRIAL
from storage.studies import StudyRow, list_jobs, studies_of_search, tally

if TYPE_CHECKING:
    from search.planning.orchestrator import Plan

REFRESH_SECONDS = 0.5


def start(
    context: Context,
    taxonomy: Annotated[
        str | None, Option(help="resampling, reweighting, optimizer, combination, head or all.")
    ] = None,
    method: Annotated[
        str | None, Option(help="Search one FSCIL method, or techniques joined by +, instead.")
    ] = None,
    name: Annotated[
        str | None, Option(help="The study's name.", show_default="DATASET-TAXONOMY")
    ] = None,
    trials: Annotated[int, Option(help="Settings to try in each study.")] = DEFAULT_TRIALS,
    trials_per_method: Annotated[
        int | None, Option(help="Give each technique of a taxonomy this many trials instead.")
    ] = None,
    head: Annotated[bool, Option(help="Whether all includes the head study.")] = True,
    halving: Annotated[
        bool, Option("--halving", help="Weed trials out at a ninth and a third of the epochs.")
    ] = False,
    objective: options.Objective = DEFAULT_OBJECTIVE,
    validation: options.Validation = None,
    seed: Annotated[int, Option(help="Seed of sampling and of training.")] = DEFAULT_SEED,
    config: options.Config = None,
    dataset: options.Dataset = "digits",
    data_root: options.DataRoot = None,
    image_size: options.ImageSize = None,
    flip: options.Flip = None,
    shots: options.Shots = None,
    ways: options.Ways = None,
    base_classes: options.BaseClasses = None,
    new_classes: options.NewClasses = None,
    split_seed: options.SplitSeed = None,
    skip_bad: options.SkipBad = False,
    backbone: options.Backbone = None,
    weights: options.Weights = None,
    epochs: options.Epochs = None,
    joint_data: options.JointData = "nine-tenths",
    precision: options.Precision = "mixed",
    settings: options.Settings = None,
    workers: options.Workers = None,
    device: options.Device = "auto",
    dry_run: options.DryRun = False,
    storage: options.Storage = None,
) -> None:
    """Create a study, or resume the same one, and run it."""
    from search.planning.orchestrator import open_search, plan_search

    quieten_optuna()
    file = options.experiment_file(context)
    with Database(storage) as db:
        plan = plan_search(
            db,
            name=name,
            dataset=dataset,
            settings=file.settings | options.parse_settings(settings),
            ranges=file.ranges,
            options={
                "taxonomy": options.unless_overridden(context, "taxonomy", by="method"),
                "method": options.unless_overridden(context, "method", by="taxonomy"),
                "trials": trials,
                "trials_per_method": trials_per_method,
                "head": head,
                "objective": objective,
                "seed": seed,
                "halving": halving,
            },
            experiment=choices_in(context.params),
            data_root=data_root,
        )
        devices = assign_devices(device, workers=workers)
        if dry_run:
            from search.planning.estimate import estimate_stages

            timed = devices or find_devices(device)[:1]
            show_costs(plan.definition, partial(estimate_stages, plan), timed)
            return

        root = open_search(db, plan)
        say(f"Study {root.name} in {db}")
        say(f"Searching on {experiment_note(plan.definition.experiment)}")
        _note_small_spaces(plan)
        if root.is_open and not devices:
            command = shlex.join(["search", "worker", "--study", root.name])
            say(f"Queued. With the same storage, run: {command}")
            return
        if root.is_open:
            run_search(db, root, devices, data_root)
        results = read_results(db, root.name)

    has_winner = results.verdict and results.verdict.winning().metrics
    if not (has_winner if plan.definition.taxonomy == "all" else results.ranked):
        error = next(trial.error for trial in reversed(results.trials) if trial.error)
        say(f"Error: there is no result, because trials failed. The last one: {error}")
        raise Exit(1)
    show_best(results)


def _note_small_spaces(plan: "Plan") -> None:
    for stage, jobs in plan.stages.items():
        count = sum(job.role == TRIAL for job in jobs)
        if 0 < count < plan.definition.trials and not plan.definition.trials_per_method:
            say(f"The {stage or 'search'} space holds only {count} different trials.")


def run_search(db: Database, root: StudyRow, devices: list[str], data_root: Path | None) -> None:
    from search.execution.pool import WorkerPool
    from search.execution.worker import WorkerConfig

    if complete := tally(db, root).trials[COMPLETE]:
        say(f"Resuming with {complete} trials complete.")
    say(describe_workers(devices))
    try:
        with (
            WorkerPool(db, devices, WorkerConfig(root.id, data_root=data_root)) as pool,
            ProgressDisplay() as display,
        ):
            follower = _Follower(db, root, display)
            while not pool.wait(REFRESH_SECONDS):
                with suppress(Unreachable):  # the workers report an outage and wait it out
                    follower.refresh()
    except KeyboardInterrupt:
        say("Stopped. Finished trials are kept; the same command resumes.")
        raise
    if require_study(db, root.name).cancelled:
        say("The study was cancelled. The same command resumes it.")
        raise Exit(1)


class _Follower:
    """Shows the stages that are under way. Later ones are not planned yet, so the ETA is theirs."""

    def __init__(self, db: Database, root: StudyRow, display: ProgressDisplay) -> None:
        self.db, self.root, self.display = db, root, display
        self.stages: list[str] = []
        self.jobs = self.jobs_before = 0

    def refresh(self) -> None:
        counts = tally(self.db, self.root)
        done = counts.trials[COMPLETE] + counts.trials[FAIL]
        if counts.jobs != self.jobs:
            stages = studies_of_search(self.db, self.root.id)[1:]
            self.stages = [str(stage.stage) for stage in stages if tally(self.db, stage).unfinished]
            if self.jobs:
                self.jobs_before = self.jobs
                self.display.restart()
            self.jobs = counts.jobs
        running = [
            (f"  {job_label(job.role, job.number, job.spec)}", job.progress, job.worker or "")
            for job in list_jobs(self.db, self.root, only_running=True)
        ]
        label = f"{done} of {counts.trials.total()} trials"
        label += f" so far, now {', '.join(self.stages)}" * bool(self.stages)
        fraction = (counts.progress - self.jobs_before) / max(1, counts.jobs - self.jobs_before)
        self.display.update(label, fraction, running)
