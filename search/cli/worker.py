"""`search worker`."""

import os
from dataclasses import replace
from typing import Annotated

from typer import Option

from search.analysis.results import require_study
from search.cli import options
from search.execution.devices import assign_devices, check_request, describe_workers
from search.execution.launchers.placement import Placement
from search.reporting.terminal import quieten_optuna, say
from spaces.errors import InputError
from storage.database import Database
from storage.queue import LEASE_SECONDS

MIN_LEASE, MAX_LEASE = 1, 86_400
_MANY = "Many machines"


def worker(
    study: Annotated[str | None, Option(help="Work on one study.", show_default="all")] = None,
    device: options.Device = "auto",
    slots: Annotated[
        int | None,
        Option(help="Trials at once on each device.", show_default="one a GPU, else one a core"),
    ] = None,
    data_root: options.DataRoot = None,
    lease: Annotated[
        float,
        Option(metavar="SECONDS", help="After this much silence, others take its trial over."),
    ] = LEASE_SECONDS,
    exit_when_idle: Annotated[
        bool, Option("--exit-when-idle", help="Exit once every study has finished.")
    ] = False,
    storage: options.Storage = None,
    slurm: Annotated[
        int | None,
        Option(
            metavar="N", min=1, max=1000, help="Submit N workers to Slurm.", rich_help_panel=_MANY
        ),
    ] = None,
    partition: Annotated[str | None, Option(help="Slurm's.", rich_help_panel=_MANY)] = None,
    gpus: Annotated[
        int | None,
        Option(min=0, help="For each Slurm job.", show_default="1", rich_help_panel=_MANY),
    ] = None,
    time: Annotated[
        str | None,
        Option(
            help="Each Slurm job's limit, as for sbatch. It is requeued when that is up.",
            show_default="4:00:00",
            rich_help_panel=_MANY,
        ),
    ] = None,
    ray: Annotated[
        str | None,
        Option(
            metavar="ADDRESS",
            help="Run a worker on each free GPU of this Ray cluster.",
            rich_help_panel=_MANY,
        ),
    ] = None,
) -> None:
    """Attach this machine and work on queued trials."""
    if not MIN_LEASE <= lease <= MAX_LEASE:
        raise InputError(f"--lease cannot be {lease:g}: give {MIN_LEASE} to {MAX_LEASE} seconds.")
    check_request(device, slots)
    if slurm and ray:
        raise InputError("Give --slurm or --ray, not both.")
    if not slurm and (partition, gpus, time) != (None, None, None):
        raise InputError("--partition, --gpus and --time go with --slurm N.")

    with Database(storage) as db:
        only = None if study is None else require_study(db, study).root_id
        if slurm or ray:
            db.set_up()
            if db.url.get_backend_name() == "sqlite":
                say("With SQLite, only workers on this host can attach. Others need Postgres.")
            secrets = {name: value for name, value in os.environ.items() if name.startswith("PG")}
            secrets["SEARCH_STORAGE"] = db.url.render_as_string(hide_password=False)
            placement = Placement(study, device, slots, data_root, lease, exit_when_idle)
            if ray:
                from search.execution.launchers.ray_actors import run_on_ray

                run_on_ray(ray, placement, secrets)
                return
            from search.execution.launchers.slurm_jobs import LOGS, submit_to_slurm

            assert slurm
            placement = replace(placement, exit_when_idle=True)  # an idle job wastes its GPU
            job = submit_to_slurm(slurm, placement, secrets, partition, gpus, time)
            say(f"Submitted Slurm job {job}. Logs go to {LOGS}/. To stop: scancel {job}")
            return

        from search.execution.pool import WorkerPool
        from search.execution.worker import WorkerConfig

        if data_root and not data_root.is_dir():
            raise InputError(f"--data-root must be a folder, and there is no folder {data_root}.")
        quieten_optuna()
        devices = assign_devices(device, slots=slots)
        with WorkerPool(db, devices, WorkerConfig(only, exit_when_idle, lease, data_root)) as pool:
            say(f"Attached to {db}. {describe_workers(devices)}")
            pool.wait()
    say("Nothing is left to do.")
