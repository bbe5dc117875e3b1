"""What a training process does. It keeps the dataset loaded, and never touches the database."""

import gc
import logging
import sys
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from multiprocessing.connection import Connection
from typing import Any

from search.execution.messages import (
    Alive,
    Checkpoint,
    Crashed,
    Declined,
    Exhausted,
    Failed,
    Need,
    Note,
    Order,
    Outcome,
)
from spaces import jobs, registry
from spaces.errors import InputError
from spaces.jobs import AnyJob, Job, parse_job
from trainers.data.catalog import find_dataset, require_test_set
from trainers.engine.hardware import configure_device, release_memory
from trainers.engine.memory import OutOfMemory, explaining_memory
from trainers.run.job import run_job
from trainers.runtime.heartbeat import heartbeat
from trainers.runtime.progress import log
from trainers.runtime.results import JobFailed, Progress

CHECKPOINT_SHARE = 0.02  # of the time, at most
IDLE_SECONDS = 30.0  # without a job, after which it lets go of what it kept for the next one


@dataclass
class PipeContext:
    """The worker holds a recent checkpoint in memory, so it never has to wait for one."""

    pipe: Connection
    job: AnyJob
    memo: dict[str, Any]
    checkpoint: bytes | None
    next_checkpoint_at: float = 0.0

    def epoch_done(self, progress: Progress, checkpoint: Callable[[], bytes]) -> None:
        self.pipe.send(progress)
        if time.monotonic() >= self.next_checkpoint_at:
            spent = time.thread_time()  # not the wall clock: the worker may be slow to read
            self.pipe.send(Checkpoint(checkpoint(), progress.epochs_done, progress.epochs))
            spent = time.thread_time() - spent
            self.next_checkpoint_at = time.monotonic() + spent / CHECKPOINT_SHARE

    def artifact(self, need: jobs.Need) -> bytes | None:
        self.pipe.send(Need(self.job.needs().index(need)))
        artifact: bytes | None = self.pipe.recv()
        return artifact


class _Forwarding(logging.Handler):
    def __init__(self, pipe: Connection) -> None:
        super().__init__()
        self.pipe = pipe

    def emit(self, record: logging.LogRecord) -> None:
        self.pipe.send(Note(record.getMessage(), getattr(record, "share", None)))


def serve(device: str, pipe: Connection) -> None:
    try:
        with explaining_memory():  # others may have filled the GPU
            # One thread, because CPU results depend on the number, and workers' machines differ.
            configure_device(device, threads=1)
    except OutOfMemory as error:
        sys.exit(str(error))
    heartbeat.listener = lambda: pipe.send(Alive())
    log.setLevel(logging.INFO)
    log.addHandler(_Forwarding(pipe))
    pipe.send(Alive())
    memos: dict[object, dict[str, Any]] = {}
    while True:
        if not pipe.poll(IDLE_SECONDS):
            memos = {}  # a frozen backbone is among them
            gc.collect()
            release_memory(device)
        order: Order = pipe.recv()
        if order.search not in memos:
            memos = {order.search: {}}
            _last_dataset.cache_clear()  # its test folder may have changed since the last search
        pipe.send(_attempt(order, device, pipe, memos[order.search]))
        release_memory(device)  # the device's other slots may need it


_last_dataset = lru_cache(maxsize=1)(find_dataset)


def _attempt(order: Order, device: str, pipe: Connection, memo: dict[str, Any]) -> Outcome:
    try:
        with registry.using(order.plugins), explaining_memory():
            job = parse_job(order.spec)
            job.require_code()
            dataset = _last_dataset(job.experiment, order.data_root)
            if isinstance(job, Job) and job.test_fingerprint:
                require_test_set(dataset, job.test_fingerprint)
            return run_job(job, dataset, device, PipeContext(pipe, job, memo, order.checkpoint))
    except InputError as error:  # the same input passed where the study was started
        _last_dataset.cache_clear()  # it may be mended before the worker looks again
        return Declined(str(error))
    except OutOfMemory as error:
        return Exhausted(str(error))
    except JobFailed as error:
        return Failed(str(error))
    except ConnectionError:
        raise
    except Exception as error:
        traceback.print_exc()
        return Crashed(f"{type(error).__name__}: {error}")
