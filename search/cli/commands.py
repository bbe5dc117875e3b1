"""The subcommands. Each parses a request, calls the API and prints."""

from importlib.metadata import version
from typing import Annotated

import typer

from search.cli import control, data, models, parts, results, status, training
from search.cli.flags import Command
from search.cli.help import CommandWithPanels, GroupWithPanels
from search.errors import WorkerError
from search.render.terminal import say_always, show
from spaces.errors import InputError
from storage.errors import StorageError
from storage.url import hide_passwords
from trainers.data.cache_folder import NO_ROOM
from trainers.runtime.results import JobFailed

WORK_FAILED, USER_MISTAKE, INTERRUPTED = 1, 2, 130

COMMANDS: dict[str, list[Command]] = {
    "Train": [models.fit, training.start, training.benchmark, training.run],
    "Read results": [
        status.status,
        results.best,
        results.trials,
        results.report,
        control.dashboard,
    ],
    "Use a saved model": [models.predict, models.evaluate, models.learn, models.export],
    "Manage workers and studies": [control.worker, control.cancel, control.retry, control.delete],
}
INSPECT = "Look at methods and data"

app = typer.Typer(
    cls=GroupWithPanels, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)
for panel, commands in COMMANDS.items():
    for command in commands:
        app.command(cls=CommandWithPanels, rich_help_panel=panel)(command)
app.command("list", cls=CommandWithPanels, rich_help_panel=INSPECT)(parts.list_parts)
app.command(cls=CommandWithPanels, rich_help_panel=INSPECT)(parts.check)
app.command(cls=CommandWithPanels, rich_help_panel=INSPECT)(data.cache)
data_app = typer.Typer(cls=GroupWithPanels, help="Look at a dataset.")
data_app.command(cls=CommandWithPanels)(data.check)
app.add_typer(data_app, name="data", rich_help_panel=INSPECT)


def _print_version(wanted: bool) -> None:
    if wanted:
        show(f"fscil-search {version('fscil-search')}")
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


def execute(arguments: list[str]) -> int:
    """Run a command in this process, and return its exit code."""
    if arguments in ([], ["data"]):
        arguments = [*arguments, "--help"]
    if arguments[:1] == ["benchmark"]:
        arguments = training.with_lists_joined(arguments)
    try:
        return app(arguments, prog_name="search", standalone_mode=False) or 0
    except typer.Abort:  # Ctrl-C or Ctrl-D at a question
        return INTERRUPTED
    except typer.TyperException as error:
        lines, code = [f"{error.format_message()} (See --help.)"], error.exit_code
    except InputError as error:
        lines, code = error.lines(), USER_MISTAKE
    except StorageError as error:
        lines, code = [str(error)], USER_MISTAKE
    except (WorkerError, JobFailed) as error:
        lines, code = [str(error)], WORK_FAILED
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        lines = [f"Cannot write {error.filename or 'a file'}: {error.strerror}."]
        code = USER_MISTAKE
    first, *rest = map(hide_passwords, lines)
    say_always(f"Error: {first}", *rest)
    return code
