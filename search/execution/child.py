"""What a training process does. It keeps the dataset loaded, and never touches the database."""

import gc
import logging
import sys
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from logging.handlers import QueueHandler
from multiprocessing.connection import Connection
from types import SimpleNamespace
from typing import Any

from search.execution.messages import (
    Alive,
    ArtifactWanted,
    Assignment,
    Checkpoint,
    Crashed,
    Declined,
    Exhausted,
    Failed,
    JobOutcome,
)
from search.render.terminal import say_always
from spaces import jobs, registry
from spaces.errors import InputError
from spaces.jobs import AnyJob, Job, parse_job
from spaces.variation import Variation
from trainers.data.catalog import find_dataset, require_test_set
from trainers.engine.hardware import configure_device, release_memory
from trainers.engine.memory import OutOfMemory, explaining_memory
from trainers.run.job import run_job
from trainers.runtime.heartbeat import heartbeat
from trainers.runtime.progress import log
from trainers.runtime.results import JobFailed, Progress

CHECKPOINT_SHARE = 0.02  # of the time, at most
IDLE_SECONDS = 30.0  # without a job, after which it lets go of what it kept for the next one
# Jobs that differ in these have the same images, which are then not loaded again.
WITHOUT_VARIED_FIELDS = dict.fromkeys(
    [*Variation.model_fields, "pad", "crop_side", "rehearsal_draw"]
)


@dataclass
class PipeContext:
    """The worker holds a recent checkpoint in memory, so it never has to wait for one."""

    pipe: Connection
    job: AnyJob
    memo: dict[str, Any]
    checkpoint: bytes | None
    next_checkpoint_at: float = 0.0

    def epoch_done(self, progress: Progress, checkpoint: Callable[[], bytes]) -> None:
        if time.monotonic() < self.next_checkpoint_at:
            self.pipe.send(progress)
            return
        started = time.thread_time()  # not the wall clock: the worker may be slow to read
        self.pipe.send(Checkpoint(progress, checkpoint()))
        spent = time.thread_time() - started
        self.next_checkpoint_at = time.monotonic() + spent / CHECKPOINT_SHARE

    def artifact(self, need: jobs.Need) -> bytes | None:
        self.pipe.send(ArtifactWanted(self.job.needs().index(need)))
        artifact: bytes | None = self.pipe.recv()
        return artifact


def serve(device: str, pipe: Connection) -> None:
    try:
        with explaining_memory():  # others may have filled the GPU
            # One thread, because CPU results depend on the number, and workers' machines differ.
            configure_device(device, threads=1)
    except OutOfMemory as error:
        sys.exit(str(error))
    heartbeat.listener = lambda: pipe.send(Alive())
    log.setLevel(logging.INFO)
    log.addHandler(QueueHandler(SimpleNamespace(put_nowait=pipe.send)))  # to the worker's log
    pipe.send(Alive())
    memos: dict[object, dict[str, Any]] = {}
    while True:
        if not pipe.poll(IDLE_SECONDS):
            memos = {}  # a frozen backbone is among them
            gc.collect()
            release_memory(device)
        assignment: Assignment = pipe.recv()
        if assignment.search not in memos:
            memos = {assignment.search: {}}
            _last_dataset.cache_clear()  # its test folder may have changed since the last search
        pipe.send(_attempt(assignment, device, pipe, memos[assignment.search]))
        release_memory(device)  # the device's other slots may need it


_last_dataset = lru_cache(maxsize=1)(find_dataset)


def _attempt(
    assignment: Assignment, device: str, pipe: Connection, memo: dict[str, Any]
) -> JobOutcome:
    try:
        with registry.using(assignment.plugins), explaining_memory():
            job = parse_job(assignment.spec)
            job.require_code()
            images = job.experiment.model_copy(update=WITHOUT_VARIED_FIELDS)
            dataset = _last_dataset(images, assignment.data_root, assignment.manifest)
            if isinstance(job, Job) and job.test_fingerprint:
                require_test_set(dataset, job.test_fingerprint)
            context = PipeContext(pipe, job, memo, assignment.checkpoint)
            return run_job(job, dataset, device, context)
    except InputError as error:  # the same input passed where the study was started
        _last_dataset.cache_clear()  # it may be mended before the worker looks again
        return Declined(str(error))
    except OutOfMemory as error:
        return Exhausted(str(error))
    except JobFailed as error:
        return Failed(str(error))
    except Exception as error:
        say_always(*traceback.format_exc().rstrip().split("\n"))
        return Crashed(f"{type(error).__name__}: {error}")
