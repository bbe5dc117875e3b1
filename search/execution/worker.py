"""One worker: claim a job, hold its lease while a child process trains, store the outcome."""

import logging
import socket
import threading
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from sqlalchemy import Executable

from search.execution.attempt import RENEWALS_PER_LEASE, RunningAttempt
from search.execution.health import DeviceFaults, DeviceHealth
from search.execution.messages import (
    ArtifactWanted,
    Assignment,
    Crashed,
    Declined,
    Exhausted,
    Failed,
    JobOutcome,
)
from search.execution.outages import Outages, Undeliverable
from search.execution.room import Room
from search.execution.searches import ServedSearches
from search.execution.training_process import TrainingProcess
from spaces.jobs import Job
from spaces.plugin_code import PluginFile
from storage import activity, queue
from storage.claims import Claim
from storage.database import Rows
from storage.errors import Rejected, StorageError, Unreachable
from storage.mirror import Mirror
from storage.studies import read_manifest
from trainers.runtime.results import Result

log = logging.getLogger(__name__)

POLL_SECONDS = 0.1
IDLE_SECONDS = 1.0
LEASES_UNTIL_HUNG, MIN_HANG_SECONDS = 5, 20.0
DELIVERY_SECONDS = 20.0  # how long a stopped worker goes on trying; Slurm allows 30


class _Interrupted(Exception):
    """The worker was stopped, or has lost its job."""


@dataclass(frozen=True)
class WorkerConfig:
    """What the workers of one process have in common."""

    only: uuid.UUID | None = None  # the one search to work on
    exit_when_idle: bool = True
    lease_seconds: float = queue.LEASE_SECONDS
    data_root: Path | None = None
    plugins: tuple[PluginFile, ...] = ()
    free_bytes: int | None = None  # that they share, if memory is to limit how many train


class Worker:
    """Workers of one process share `faults` with those on their device, and `room` with all."""

    def __init__(
        self,
        name: str,
        device: str,
        mirror: Mirror,
        config: WorkerConfig,
        stop: threading.Event,
        faults: DeviceFaults | None = None,
        room: Room | None = None,
    ) -> None:
        self.name, self.device, self.mirror, self.config = name, device, mirror, config
        self.stop, self.check_in_at = stop, 0.0
        self.searches = ServedSearches(mirror, config.only, config.lease_seconds)
        self.outages = Outages(stop, config.lease_seconds)
        self.health = DeviceHealth(device, self._train_unrecorded, faults or DeviceFaults())
        self.room = room or Room(mirror.db, 1, config.free_bytes)
        self.process: TrainingProcess | None = None

    def run(self) -> None:
        retrying, pause = self.outages.retrying, POLL_SECONDS
        try:
            while not self.stop.is_set():
                retrying(self._check_in)
                # Under --time, it would queue a trial that it cannot start.
                is_full = self.room.is_full(self.name)
                has_open_searches = is_full or retrying(self.searches.advance_all)
                if claim := retrying(self._claim):
                    self._work_on(RunningAttempt(claim))
                    pause = POLL_SECONDS  # after short jobs, the next stage is often moments away
                    continue
                if self.room.is_short:
                    self._end_process()  # the others need its memory
                # For workers that died between a result and its copy.
                retrying(self.mirror.publish_pending)
                # A job running elsewhere keeps its search open: its worker may yet be lost.
                if self.config.exit_when_idle and not has_open_searches:
                    return
                if not self.config.exit_when_idle:
                    retrying(self.searches.reconsider)
                self.stop.wait(pause)
                pause = min(2 * pause, IDLE_SECONDS)
        finally:
            self._end_process()
            self.room.leave(self.name)
            with suppress(StorageError):
                activity.check_out(self.mirror.db, self.name)

    def _check_in(self) -> None:
        if time.monotonic() >= self.check_in_at:
            host, only, lease = socket.gethostname(), self.config.only, self.config.lease_seconds
            row = activity.WorkerRow(self.name, host, self.device, only, lease)
            activity.check_in(self.mirror.db, row)
            self.check_in_at = time.monotonic() + lease / RENEWALS_PER_LEASE

    def _claim(self) -> Claim | None:
        """Take a job. One that has just crashed here comes last, since the fault may be ours."""

        def take(avoided_jobs: list[int]) -> Claim | None:
            takes_over = self.outages.may_take_over
            scope = replace(self.searches.scope, avoided_jobs=avoided_jobs, takes_over=takes_over)
            return self.room.claim(self.name, scope, self.config.lease_seconds)

        crashed = list(self.health.faults.crashed_jobs)
        claim = take(avoided_jobs=crashed)
        if claim or not crashed:
            return claim
        self.stop.wait(2 * IDLE_SECONDS)  # an idle worker elsewhere gets it first
        return take(avoided_jobs=[])

    def _work_on(self, attempt: RunningAttempt) -> None:
        outcome, claim = None, attempt.claim
        try:
            with suppress(_Interrupted):
                outcome = self._train(attempt)
        except Rejected as error:
            self._end_process()
            outcome = Failed(f"Its progress cannot be stored. {error}")
        finally:
            if outcome is None or isinstance(outcome, Crashed):
                self._end_process()
            if isinstance(outcome, Crashed) and self.stop.is_set():
                outcome = None  # whatever stopped the worker may have hit its child too
            outcome = self._store(attempt, outcome)

        match outcome:
            case Result():
                self.health.note_result(claim)
            case Failed():
                self.health.note_failure()
            case Declined(reason):
                self.searches.decline(claim.root_id, claim.study_name, reason)
            case Crashed(reason):
                count = self.health.note_crash(claim)
                if count:
                    cause = f"{count} of its jobs in a row crashed on {self.device}. {reason}"
                    self.searches.give_up(claim.root_id, claim.study_name, cause)

    def _train(self, attempt: RunningAttempt) -> JobOutcome:
        claim, config, process = attempt.claim, self.config, self._live_process()

        def download(query: Executable) -> Rows:
            """Read a blob's piece. The lease is kept meanwhile, and an outage costs one piece."""
            self._hold_on(attempt)
            return self.outages.retrying(partial(self.mirror.db.read, query))

        checkpoint = claim.checkpoint(download) if claim.saved_epoch else None
        if checkpoint:
            log.info("%s: resuming after epoch %d", attempt, claim.saved_epoch)
        manifest = self.outages.retrying(partial(read_manifest, self.mirror.db, claim.root_id))
        process.listener = attempt.note
        process.send(
            Assignment(
                claim.root_id, claim.spec, checkpoint, config.data_root, config.plugins, manifest
            )
        )

        while True:
            match process.receive(POLL_SECONDS):
                case None:
                    self._hold_on(attempt)
                case ArtifactWanted(position):
                    process.send(claim.needed_artifact(position, download))
                case Exhausted(reason) if attempt.checkpoint:
                    return Crashed(reason)  # its steps fit, so its work is worth resuming
                case Exhausted(reason):  # the same attempt again would end the same way
                    judge = partial(self.health.judge_lack_of_memory, claim, reason)
                    return self.outages.retrying(judge)
                case outcome:
                    return outcome

    def _hold_on(self, attempt: RunningAttempt) -> None:
        """Keep the lease, or interrupt the attempt."""
        if self.stop.is_set() or not self._report(attempt):
            raise _Interrupted

    def _train_unrecorded(self, job: Job) -> JobOutcome | None:
        """Train a job that needs nothing and is in no queue."""
        process = self._live_process()
        process.listener = lambda news: None
        process.send(Assignment(uuid.uuid4(), job.model_dump(mode="json"), None, None))
        outcome = None
        while outcome is None and not self.stop.is_set():
            outcome = process.receive(POLL_SECONDS)
        if isinstance(outcome, Crashed):
            self._end_process()
        return None if self.stop.is_set() or isinstance(outcome, ArtifactWanted) else outcome

    def _report(self, attempt: RunningAttempt) -> bool:
        if attempt.is_report_due():
            try:
                if not attempt.report():
                    return False
                self._check_in()
                self.mirror.publish(attempt.claim.job_id)
            except Unreachable as error:
                self.outages.note()
                log.warning("%s goes on without the database. %s", attempt, error)
        return True

    def _store(self, attempt: RunningAttempt, outcome: JobOutcome | None) -> JobOutcome | None:
        """Return the outcome that counts, which is another if the database cannot take this one."""
        store, grace = attempt.store, DELIVERY_SECONDS
        try:
            is_ours = self.outages.delivering(partial(store, outcome), attempt.renew, grace)
        except (Rejected, Undeliverable) as error:
            outcome = attempt.simplify(outcome, error)
            is_ours = self.outages.retrying(partial(store, outcome), grace)
        if is_ours:
            level = logging.INFO if isinstance(outcome, Result) else logging.WARNING
            log.log(level, "%s: %s", attempt, attempt.describe(outcome))
        else:
            log.warning("%s: dropped, as it was cancelled or another worker took it over", attempt)
        self.outages.retrying(partial(self.mirror.publish, attempt.claim.job_id))
        return outcome

    def _live_process(self) -> TrainingProcess:
        if self.process is None or not self.process.is_alive():
            self._end_process()
            hang_seconds = max(MIN_HANG_SECONDS, LEASES_UNTIL_HUNG * self.config.lease_seconds)
            self.process = TrainingProcess(self.device, hang_seconds)
        return self.process

    def _end_process(self) -> None:
        if self.process is not None:
            self.process.close()
            self.process = None
