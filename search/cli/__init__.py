"""The `search` command. Each subcommand parses a request, calls the API and prints."""

import gc
import signal
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from search.cli import control, data, models, parts, results, status, training
from search.errors import WorkerError
from search.reporting.terminal import say_always
from spaces.errors import InputError
from storage.errors import StorageError
from storage.url import hide_passwords
from trainers.results import JobFailed

WORK_FAILED, USER_MISTAKE = 1, 2
STOPS = (signal.SIGTERM, signal.SIGHUP)

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
for command in (
    *(models.fit, training.start, control.worker, status.status, results.trials, results.best),
    *(control.cancel, control.retry, control.delete, training.run, training.benchmark),
    *(results.report, control.dashboard, models.predict, models.evaluate, models.learn),
    *(models.export, parts.check),
):
    app.command()(command)
app.command("list")(parts.list_parts)
data_app = typer.Typer(help="Look at a dataset.", no_args_is_help=True)
data_app.command()(data.check)
app.add_typer(data_app, name="data")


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

    Try: search fit PHOTOS, or search start --taxonomy reweighting
    """


def _stop(number: int, _: object) -> None:
    for stop in STOPS:  # a second signal must not cut the handing back short
        signal.signal(stop, signal.SIG_IGN)
    sys.exit(128 + number)


def main() -> None:
    gc.set_threshold(50_000)  # at the default, collecting takes a third of a large listing
    # A scheduler's stop or a closed terminal hands trials back, as Ctrl-C does.
    for stop in STOPS:
        if signal.getsignal(stop) != signal.SIG_IGN:  # as under nohup
            signal.signal(stop, _stop)
    code = execute(sys.argv[1:] or ["--help"])
    gc.freeze()  # or the interpreter spends seconds on torch's objects as it shuts down
    sys.exit(code)


def execute(arguments: list[str]) -> int:
    if arguments[:1] == ["benchmark"]:
        arguments = training.with_lists_joined(arguments)
    try:
        return app(arguments, prog_name="search", standalone_mode=False) or 0
    except typer.TyperException as error:
        message, code = f"{error.format_message()} (See --help.)", error.exit_code
    except (InputError, StorageError) as error:
        message, code = str(error), USER_MISTAKE
    except (WorkerError, JobFailed) as error:
        message, code = str(error), WORK_FAILED
    say_always(f"Error: {hide_passwords(message)}")
    return code
