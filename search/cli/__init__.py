"""The `search` command. This module imports little, so that Ctrl-C is ours from the start."""

import gc
import os
import signal
import sys

STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def main() -> None:
    stops = [stop for stop in STOPS if signal.getsignal(stop) != signal.SIG_IGN]  # as under nohup
    for stop in stops:
        signal.signal(stop, lambda number, _: os._exit(128 + number))
    gc.set_threshold(50_000)  # at the default, collecting takes a third of a large listing
    from search.cli.commands import execute
    from search.cli.stopping import run_until_stopped
    from search.render.terminal import checked_stdout

    with checked_stdout():
        code = run_until_stopped(lambda: execute(sys.argv[1:]), stops)
    gc.freeze()  # or the interpreter spends seconds on torch's objects as it shuts down
    sys.exit(code)
