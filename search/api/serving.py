"""What runs until it is stopped: workers and the dashboard."""

import os
from dataclasses import replace

from search.api.use_case import use_case
from search.execution.devices import assign_devices, memory_to_share
from search.execution.pool import WorkerPool
from search.execution.worker import WorkerConfig
from search.render.formatting import describe_workers
from search.render.terminal import say
from search.requests.studies import DashboardRequest, WorkerRequest
from search.results.studies import require_study
from spaces import registry
from spaces.errors import InputError
from storage.database import Database


@use_case(WorkerRequest)
def worker(request: WorkerRequest) -> None:
    """Attach this machine, or a Slurm or Ray cluster, and work on queued trials.

    Example:
        search.worker(study="later", slots=1, exit_when_idle=True)
    """
    if request.slurm and request.ray:
        raise InputError("Give --slurm or --ray, not both.")
    if not request.slurm and (request.partition, request.gpus, request.time) != (None, None, None):
        raise InputError("--partition, --gpus and --time go with --slurm N.")

    folder = request.data_folder
    with Database(request.storage) as db:
        only = None if request.study is None else require_study(db, request.study).root_id
        if request.slurm or request.ray:
            _place(db, replace(request, data_root=folder, plugins=request.plugin_files))
            return
        if folder and not folder.is_dir():
            raise InputError(f"--data-root must be a folder, and there is no folder {folder}.")
        devices = assign_devices(request.device, slots=request.slots)
        plugins, free = registry.files_in_use(), memory_to_share(devices, request.slots)
        config = WorkerConfig(only, request.exit_when_idle, request.lease, folder, plugins, free)
        with WorkerPool(db, devices, config) as pool:
            say(f"Attached to {db}. {describe_workers(devices)}")
            pool.wait()
    say("Nothing is left to do.")


@use_case(DashboardRequest)
def dashboard(request: DashboardRequest) -> None:
    """Serve the studies in a read-only optuna-dashboard, until interrupted."""
    from search.render.dashboard import serve  # slow to import

    password = os.environ.get("SEARCH_DASHBOARD_PASSWORD")
    with Database(request.storage) as db:

        def announce(url: str) -> None:
            say(f"Showing {db} at {url} (Ctrl-C stops)")

        serve(db, request.host, request.port, password, announce)


def _place(db: Database, request: WorkerRequest) -> None:
    from search.execution.launchers.ray_actors import run_on_ray
    from search.execution.launchers.slurm_jobs import LOGS, submit_to_slurm

    db.set_up()
    if db.url.get_backend_name() == "sqlite":
        say("With SQLite, only workers on this host can attach. Others need Postgres.")
    secrets = {name: value for name, value in os.environ.items() if name.startswith("PG")}
    secrets["SEARCH_STORAGE"] = db.url.render_as_string(hide_password=False)
    if request.ray:
        run_on_ray(request.ray, request, secrets)
    else:
        job = submit_to_slurm(replace(request, exit_when_idle=True), secrets)  # idling wastes a GPU
        say(f"Submitted Slurm job {job}. Logs go to {LOGS}/. To stop: scancel {job}")
