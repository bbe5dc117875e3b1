"""One worker: claim a job, hold its lease while a child process trains, store the outcome."""

import logging
import socket
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TypeVar

import tenacity

from search.errors import WorkerError
from search.execution.attempt import RENEWALS_PER_LEASE, Attempt
from search.execution.messages import Crashed, Declined, Failed, Need, Order, Outcome
from search.execution.training_process import TrainingProcess
from search.planning.jobs import smoke_job
from search.planning.orchestrator import advance
from storage import activity, queue
from storage.claims import Claim
from storage.errors import StorageError, Unreachable
from storage.mirror import Mirror
from storage.queue import Scope
from storage.schema import TRIAL
from storage.studies import studies_of_search
from trainers.results import Result

log = logging.getLogger(__name__)
T = TypeVar("T")

POLL_SECONDS = 0.1
IDLE_SECONDS = 1.0
RECONSIDER_SECONDS = 300.0
MAX_CRASHED_JOBS = 3
LEASES_UNTIL_HUNG, MIN_HANG_SECONDS = 5, 20.0
DELIVERY_SECONDS = 20.0  # how long a stopped worker goes on trying; Slurm allows 30


@dataclass(frozen=True)
class WorkerConfig:
    """What the workers of one process have in common."""

    only: uuid.UUID | None = None  # the one search to work on
    exit_when_idle: bool = True
    lease_seconds: float = queue.LEASE_SECONDS
    data_root: Path | None = None


@dataclass
class Worker:
    name: str
    device: str
    mirror: Mirror
    config: WorkerConfig
    stop: threading.Event
    declined: dict[uuid.UUID, str] = field(default_factory=dict)  # search → why it cannot run here
    reconsider_at: float = 0.0
    check_in_at: float = 0.0
    take_over_at: float = 0.0
    crashed_jobs: dict[int, Claim] = field(default_factory=dict)  # since the last result
    failures: int = 0  # likewise
    weighed: set[int] = field(default_factory=set)  # the crashed jobs when it last ran the demo
    given_up: set[uuid.UUID] = field(default_factory=set)  # declined searches, never reconsidered
    process: TrainingProcess | None = None

    def run(self) -> None:
        try:
            while not self.stop.is_set():
                self._retrying(self._check_in)
                has_open_searches = self._retrying(self._advance_searches)
                if claim := self._retrying(self._claim):
                    self._work_on(Attempt(claim))
                    continue
                # For workers that died between a result and its copy.
                self._retrying(self.mirror.publish_pending)
                # A job running elsewhere keeps its search open: its worker may yet be lost.
                if self.config.exit_when_idle and not has_open_searches:
                    return
                if not self.config.exit_when_idle:
                    self._retrying(self._look_around)
                self.stop.wait(IDLE_SECONDS)
        finally:
            self._end_process()
            with suppress(StorageError):
                activity.check_out(self.mirror.db, self._row())

    def _look_around(self) -> None:
        if self.config.only and not studies_of_search(self.mirror.db, self.config.only):
            raise WorkerError("The study that it was to work on has been deleted.")
        if time.monotonic() > self.reconsider_at:  # a mount may be back, or a file mended
            self.declined = {root: self.declined[root] for root in self.given_up}

    def _row(self) -> activity.WorkerRow:
        host, config = socket.gethostname(), self.config
        return activity.WorkerRow(self.name, host, self.device, config.only, config.lease_seconds)

    def _check_in(self) -> None:
        if time.monotonic() >= self.check_in_at:
            activity.check_in(self.mirror.db, self._row())
            self.check_in_at = time.monotonic() + self.config.lease_seconds / RENEWALS_PER_LEASE

    def _scope(self) -> Scope:
        return Scope(
            self.config.only, self.declined, takes_over=time.monotonic() > self.take_over_at
        )

    def _advance_searches(self) -> bool:
        """Plan what follows any finished stage, and return whether a search is still open."""
        self.mirror.db.set_up()  # a newer release may have upgraded it meanwhile
        for root in queue.open_searches(self.mirror.db, self._scope()):
            try:
                advance(self.mirror, root, self.config.lease_seconds)
            except StorageError:
                raise
            except Exception as error:  # one search that cannot be planned must not starve the rest
                self._decline(root.id, root.name, f"Planning its next stage failed: {error!r}")
                log.warning("%s", self.declined[root.id])
        return bool(queue.open_searches(self.mirror.db, self._scope()))

    def _decline(self, root_id: uuid.UUID, name: str, reason: str) -> None:
        self.declined[root_id] = f"{name} cannot run here. {reason}"
        self.reconsider_at = time.monotonic() + RECONSIDER_SECONDS

    def _claim(self) -> Claim | None:
        """Not a job that has just crashed here, if there is another: the fault may be ours."""
        take = partial(
            queue.claim, self.mirror.db, self.name, lease_seconds=self.config.lease_seconds
        )
        untried = replace(self._scope(), avoided_jobs=self.crashed_jobs.copy())
        if (claim := take(untried)) or not self.crashed_jobs:
            return claim
        self.stop.wait(2 * IDLE_SECONDS)  # an idle worker elsewhere gets it first
        return take(self._scope())

    def _work_on(self, attempt: Attempt) -> None:
        outcome = None
        try:
            outcome = self._train(attempt)
        finally:
            if outcome is None or isinstance(outcome, Crashed):
                self._end_process()
            if isinstance(outcome, Crashed) and self.stop.is_set():
                outcome = None  # whatever stopped the worker may have hit its child too
            self._store(attempt, outcome)

        match outcome:
            case Result():
                self.crashed_jobs.clear()
                self.failures, self.weighed = 0, set()
            case Failed():
                self.failures += 1
                if self.failures % MAX_CRASHED_JOBS == 0:
                    self._prove_fit("diverged")
            case Declined(reason):
                self._decline(attempt.claim.root_id, attempt.claim.study_name, reason)
            case Crashed(reason):
                self._weigh_crash(attempt.claim, reason)

    def _weigh_crash(self, claim: Claim, reason: str) -> None:
        """One method's runs may crash until they fail. A whole queue is left to other workers."""
        self.crashed_jobs[claim.job_id] = claim
        crashed = list(self.crashed_jobs.values())  # the device's other slots may add to them
        ids = {job.job_id for job in crashed}
        if len(ids) < MAX_CRASHED_JOBS or ids == self.weighed:
            return
        self.weighed = ids
        self._prove_fit("crashed")
        suspects = {
            job.job_id if job.role == TRIAL else job.spec["method"]
            for job in crashed
            if job.root_id == claim.root_id
        }
        if len(suspects) >= MAX_CRASHED_JOBS:
            cause = f"{len(suspects)} of its jobs in a row crashed on {self.device}. {reason}"
            self._decline(claim.root_id, claim.study_name, cause)
            self.given_up.add(claim.root_id)
            log.warning("%s", self.declined[claim.root_id])

    def _prove_fit(self, symptom: str) -> None:
        """The fault may lie with those jobs or with the device. A sound job tells which."""
        process = self._live_process()
        process.listener = lambda news: None
        process.send(Order(uuid.uuid4(), smoke_job().model_dump(mode="json"), None, None))
        while not (outcome := process.receive(POLL_SECONDS)) and not self.stop.is_set():
            pass
        if isinstance(outcome, Failed | Crashed) and not self.stop.is_set():
            raise WorkerError(
                f"{MAX_CRASHED_JOBS} jobs in a row {symptom} on {self.device}, and so did the "
                f"demo, so the device is at fault. {outcome.reason} `search retry` queues any "
                "that failed here again."
            )

    def _live_process(self) -> TrainingProcess:
        if self.process is None or not self.process.is_alive():
            self._end_process()
            hang_seconds = max(MIN_HANG_SECONDS, LEASES_UNTIL_HUNG * self.config.lease_seconds)
            self.process = TrainingProcess(self.device, hang_seconds)
        return self.process

    def _train(self, attempt: Attempt) -> Outcome | None:
        """None if the worker was stopped, or lost the job, first."""
        claim, checkpoint, process = attempt.claim, None, self._live_process()
        if claim.saved_epoch and (checkpoint := self._retrying(claim.checkpoint)):
            log.info("%s: resuming after epoch %d", attempt, claim.saved_epoch)
        process.listener = attempt.note
        process.send(Order(claim.root_id, claim.spec, checkpoint, self.config.data_root))

        while True:
            message = process.receive(POLL_SECONDS)
            if isinstance(message, Need):
                process.send(self._retrying(partial(claim.needed_artifact, message.position)))
            elif message is not None:
                return message
            if not process.inbox.empty():
                continue  # a result may be among it
            if self.stop.is_set() or not self._report(attempt):
                return None

    def _report(self, attempt: Attempt) -> bool:
        if attempt.is_report_due():
            try:
                if not attempt.report():
                    return False
                self._check_in()
                self.mirror.publish(attempt.claim.job_id)
            except Unreachable as error:
                self._spare_leases()
                log.warning("%s goes on without the database. %s", attempt, error)
        return True

    def _store(self, attempt: Attempt, outcome: Outcome | None) -> None:
        if self._retrying(partial(attempt.store, outcome), grace=DELIVERY_SECONDS):
            level = logging.INFO if isinstance(outcome, Result) else logging.WARNING
            log.log(level, "%s: %s", attempt, attempt.describe(outcome))
        else:
            log.warning("%s: dropped, as it was cancelled or another worker took it over", attempt)
        self._retrying(partial(self.mirror.publish, attempt.claim.job_id))

    def _retrying(self, call: Callable[[], T], grace: float = 0.0) -> T:
        """Wait out a database outage. Once told to stop, go on for `grace` seconds only."""
        deadline: float | None = None

        def is_out_of_time(_: tenacity.RetryCallState) -> bool:
            nonlocal deadline
            if deadline is None and self.stop.is_set():
                deadline = time.monotonic() + grace
            return deadline is not None and time.monotonic() >= deadline

        # Within the period of grace that leases get after a restart of the database.
        longest = min(3.0, self.config.lease_seconds / RENEWALS_PER_LEASE)
        return tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(Unreachable),
            wait=tenacity.wait_exponential(0.25, max=longest),
            stop=is_out_of_time,
            before_sleep=self._note_outage,
            reraise=True,
        )(call)

    def _spare_leases(self) -> None:
        """The others were probably cut off too, and get a lease period to renew."""
        self.take_over_at = time.monotonic() + self.config.lease_seconds

    def _note_outage(self, state: tenacity.RetryCallState) -> None:
        self._spare_leases()
        if state.attempt_number % 20 == 1:
            log.warning("Waiting for the database. %s", state.outcome and state.outcome.exception())

    def _end_process(self) -> None:
        if self.process is not None:
            self.process.close()
            self.process = None
