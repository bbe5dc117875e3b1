"""The subcommands. Each parses a request, calls the API and prints."""

import errno
from importlib.metadata import version
from typing import Annotated

import typer

from search.cli import control, data, models, parts, results, status, training
from search.errors import WorkerError
from search.render.terminal import say_always, show
from spaces.errors import InputError
from storage.errors import StorageError
from storage.url import hide_passwords
from trainers.runtime.results import JobFailed

WORK_FAILED, USER_MISTAKE, INTERRUPTED = 1, 2, 130
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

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
    if arguments[:1] == ["benchmark"]:
        arguments = training.with_lists_joined(arguments)
    try:
        return app(arguments, prog_name="search", standalone_mode=False) or 0
    except typer.Abort:  # Ctrl-C or Ctrl-D at a question
        return INTERRUPTED
    except typer.TyperException as error:
        message, code = f"{error.format_message()} (See --help.)", error.exit_code
    except (InputError, StorageError) as error:
        message, code = str(error), USER_MISTAKE
    except (WorkerError, JobFailed) as error:
        message, code = str(error), WORK_FAILED
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        message = f"Cannot write {error.filename or 'a file'}: {error.strerror}."
        code = USER_MISTAKE
    say_always(f"Error: {hide_passwords(message)}")
    return code
