"""`search worker`."""

from typing import Annotated

from typer import Option

from search.cli import options
from search.cli.terminal import quieten_optuna, say
from search.devices import assign_devices, describe_workers
from search.results import require_study
from storage.database import Database


def worker(
    study: Annotated[str | None, Option(help="Work on one study.", show_default="all")] = None,
    device: options.Device = "auto",
    slots: Annotated[
        int | None,
        Option(help="Trials at once on each device.", show_default="one a GPU, else one a core"),
    ] = None,
    exit_when_idle: Annotated[
        bool, Option("--exit-when-idle", help="Exit once every study has finished.")
    ] = False,
    storage: options.Storage = None,
) -> None:
    """Attach this machine and work on queued trials."""
    from search.crew import Crew

    quieten_optuna()
    with Database(storage) as db:
        only = None if study is None else require_study(db, study)
        devices = assign_devices(device, slots=slots)
        with Crew(db, devices, only, exit_when_idle) as crew:
            say(f"Attached to {db}. {describe_workers(devices)}")
            crew.wait()
    say("Nothing is left to do.")
