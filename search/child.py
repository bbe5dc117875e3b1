"""The training process: `python -m search.child DEVICE PIPE`. It lives for many jobs.

It keeps torch imported and the dataset loaded, and never touches the database.
"""

import os
import sys
import threading
import traceback
from dataclasses import dataclass
from functools import lru_cache
from multiprocessing.connection import Connection
from typing import Any

from search.messages import Crashed, Declined, Failed, Need, Outcome, Ready
from spaces.errors import InputError
from spaces.jobs import AnyJob, parse_job
from trainers.data.catalog import load_dataset
from trainers.data.dataset import Dataset
from trainers.hardware import occupy
from trainers.results import JobFailed, Progress
from trainers.run import run_job


@dataclass
class PipeHost:
    pipe: Connection
    job: AnyJob
    memo: dict[str, Any]

    def epoch_done(self, progress: Progress) -> None:
        self.pipe.send(progress)

    def artifact(self, need: AnyJob) -> bytes | None:
        self.pipe.send(Need(self.job.needs().index(need)))
        artifact: bytes | None = self.pipe.recv()
        return artifact


def serve(device: str, pipe: Connection) -> None:
    # One thread, because CPU results depend on the thread count, and workers' machines differ.
    occupy(device, threads=1)
    pipe.send(Ready())
    memos: dict[object, dict[str, Any]] = {}
    while True:
        search, spec = pipe.recv()
        memos = {search: memos.get(search, {})}
        pipe.send(attempt(spec, device, pipe, memos[search]))


def attempt(spec: object, device: str, pipe: Connection, memo: dict[str, Any]) -> Outcome:
    try:
        job = parse_job(spec)
        dataset = dataset_with(job.experiment.dataset, job.experiment.fingerprint)
        return run_job(job, dataset, device, PipeHost(pipe, job, memo))
    except InputError as error:  # the same input passed where the study was started
        return Declined(str(error))
    except JobFailed as error:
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
