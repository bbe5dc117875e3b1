"""Starts a training process: `python -m search.execution.child_main DEVICE PIPE`."""

import gc
import os
import signal
import sys
import threading


def exit_with_parent() -> None:
    """Exit when the worker dies and standard input closes, so that no orphan keeps a GPU."""
    os.read(sys.stdin.fileno(), 1)
    os.killpg(os.getpid(), signal.SIGKILL)  # with any process that a job has forked


if __name__ == "__main__":
    # Slurm and systemd signal every process. Only the worker can hand the job back.
    for stop in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(stop, signal.SIG_IGN)
    threading.Thread(target=exit_with_parent, daemon=True).start()
    gc.disable()  # collecting while torch is imported takes a quarter of the start-up
    from multiprocessing.connection import Connection

    from search.execution.child import serve

    gc.freeze()
    gc.enable()
    try:
        serve(sys.argv[1], Connection(int(sys.argv[2])))
    except (EOFError, OSError):  # the worker has gone, maybe in mid-message
        sys.exit(1)
