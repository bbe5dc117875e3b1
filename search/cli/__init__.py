"""The `search` command. Commands import torch and Optuna only once they run, to start quickly."""

import gc
import signal
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from search.cli import benchmark, data, manage, models, report, results, run, start, status, worker
from search.errors import WorkerError
from search.reporting.terminal import log_to_terminal, say
from spaces.errors import InputError
from storage.errors import StorageError
from storage.url import hide_passwords
from trainers.results import JobFailed

WORK_FAILED, USER_MISTAKE = 1, 2
STOPS = (signal.SIGTERM, signal.SIGHUP)

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
for command in (
    start.start,
    worker.worker,
    status.status,
    results.trials,
    results.best,
    manage.cancel,
    manage.retry,
    manage.delete,
    run.run,
    benchmark.benchmark,
    report.report,
    results.dashboard,
    models.predict,
    models.learn,
    models.export,
    models.check,
):
    app.command()(command)
app.add_typer(data.data, name="data")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"fscil-search {version('fscil-search')}")
        raise typer.Exit


@app.callback()
def _search(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    """Find the best joint-training benchmark for few-shot class-incremental learning.

    Try: search start --taxonomy reweighting
    """


def _stop(number: int, _: object) -> None:
    for stop in STOPS:  # a second signal must not cut the handing back short
        signal.signal(stop, signal.SIG_IGN)
    sys.exit(128 + number)


def main() -> None:
    gc.set_threshold(50_000)  # at the default, collecting takes a third of a large listing
    log_to_terminal()
    # A scheduler's stop or a closed terminal hands trials back, as Ctrl-C does.
    for stop in STOPS:
        if signal.getsignal(stop) != signal.SIG_IGN:  # as under nohup
            signal.signal(stop, _stop)
    sys.exit(execute(sys.argv[1:] or ["--help"]))


def execute(arguments: list[str]) -> int:
    if arguments[:1] == ["benchmark"]:
        arguments = benchmark.with_lists_joined(arguments)
    try:
        return app(arguments, prog_name="search", standalone_mode=False) or 0
    except typer.TyperException as error:
        message, code = f"{error.format_message()} (See --help.)", error.exit_code
    except (InputError, StorageError) as error:
        message, code = str(error), USER_MISTAKE
    except (WorkerError, JobFailed) as error:
        message, code = str(error), WORK_FAILED
    say(f"Error: {hide_passwords(message)}")
    return code
