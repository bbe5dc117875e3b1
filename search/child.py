"""The training process: `python -m search.child DEVICE PIPE`. It lives for many jobs.

It keeps torch imported and the dataset loaded, and never touches the database.
"""

import os
import sys
import threading
import traceback
from functools import lru_cache
from multiprocessing.connection import Connection
from typing import Any

from pydantic import ValidationError

from search.messages import Crashed, Declined, Failed, Outcome, Ready
from spaces.errors import InputError
from spaces.experiment import Job
from trainers.data.catalog import load_dataset
from trainers.data.dataset import Dataset
from trainers.hardware import occupy
from trainers.joint import run_job
from trainers.results import Diverged, Progress


class PipeMonitor:
    def __init__(self, pipe: Connection) -> None:
        self.pipe = pipe

    def epoch_done(self, progress: Progress) -> None:
        self.pipe.send(progress)


def serve(device: str, pipe: Connection) -> None:
    # One thread, because CPU results depend on the thread count, and workers' machines differ.
    occupy(device, threads=1)
    pipe.send(Ready())
    while True:
        pipe.send(attempt(pipe.recv(), device, PipeMonitor(pipe)))


def attempt(spec: dict[str, Any], device: str, monitor: PipeMonitor) -> Outcome:
    try:
        job = Job.model_validate(spec)
        dataset = dataset_with(job.experiment.dataset, job.experiment.fingerprint)
        return run_job(job, dataset, device, monitor)
    except ValidationError:
        return Declined("It was started by a newer release. Upgrade fscil-search here.")
    except InputError as error:  # the same input passed where the study was started
        return Declined(str(error))
    except Diverged as error:
        return Failed(str(error))
    except ConnectionError:
        raise
    except Exception as error:
        traceback.print_exc()
        return Crashed(f"{type(error).__name__}: {error}")


@lru_cache(maxsize=1)
def dataset_with(location: str, fingerprint: str) -> Dataset:
    dataset = load_dataset(location)
    if dataset.fingerprint != fingerprint:
        raise InputError(
            f"{location} holds other training images or session lists than the study was started "
            f"with (fingerprint {dataset.fingerprint}, not {fingerprint})."
        )
    return dataset


def exit_with_parent() -> None:
    """Standard input closes when the worker dies, however it dies. No orphan keeps a GPU."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=exit_with_parent, daemon=True).start()
    try:
        serve(sys.argv[1], Connection(int(sys.argv[2])))
    except (EOFError, ConnectionError):
        sys.exit(1)
