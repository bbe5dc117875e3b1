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

from search.attempt import RENEWALS_PER_LEASE, Attempt
from search.errors import WorkerError
from search.jobs import sound_job
from search.messages import Crashed, Declined, Failed, Need, Order, Outcome
from search.orchestrator import advance
from search.training_process import TrainingProcess
from storage import activity, queue
from storage.claims import Claim
from storage.errors import StorageError, Unreachable
from storage.mirror import Mirror
from storage.queue import Scope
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
class Terms:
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
    terms: Terms
    stop: threading.Event
    declined: dict[uuid.UUID, str] = field(default_factory=dict)  # search → why it cannot run here
    reconsider_at: float = 0.0
    check_in_at: float = 0.0
    crashed_jobs: set[int] = field(default_factory=set)  # since the last result
    failures: int = 0  # likewise
    process: TrainingProcess | None = None

    def run(self) -> None:
        try:
            while not self.stop.is_set():
                self._patiently(self._check_in)
                has_open_searches = self._patiently(self._advance_searches)
                if claim := self._patiently(self._claim):
                    self._work_on(Attempt(claim))
                    continue
                # For workers that died between a result and its copy.
                self._patiently(self.mirror.publish_pending)
                # A job running elsewhere keeps its search open: its worker may yet be lost.
                if self.terms.exit_when_idle and not has_open_searches:
                    return
                if not self.terms.exit_when_idle and time.monotonic() > self.reconsider_at:
                    self.declined.clear()  # a mount may be back, or a file mended
                self.stop.wait(IDLE_SECONDS)
        finally:
            self._end_process()
            with suppress(StorageError):
                activity.check_out(self.mirror.db, self._row())

    def _row(self) -> activity.WorkerRow:
        host, terms = socket.gethostname(), self.terms
        return activity.WorkerRow(self.name, host, self.device, terms.only, terms.lease_seconds)

    def _check_in(self) -> None:
        if time.monotonic() >= self.check_in_at:
            activity.check_in(self.mirror.db, self._row())
            self.check_in_at = time.monotonic() + self.terms.lease_seconds / RENEWALS_PER_LEASE

    def _scope(self) -> Scope:
        return Scope(self.terms.only, self.declined)

    def _advance_searches(self) -> bool:
        """Plan what follows any finished stage, and return whether a search is still open."""
        self.mirror.db.set_up()  # a newer release may have upgraded it meanwhile
        for root in queue.open_searches(self.mirror.db, self._scope()):
            try:
                advance(self.mirror, root, self.terms.lease_seconds)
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
            queue.claim, self.mirror.db, self.name, lease_seconds=self.terms.lease_seconds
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
                self.failures = 0
            case Failed():
                self.failures += 1
                if self.failures % MAX_CRASHED_JOBS == 0:
                    self._prove_fit()
            case Declined(reason):
                self._decline(attempt.claim.root_id, attempt.claim.study_name, reason)
            case Crashed(reason):
                self.crashed_jobs.add(attempt.claim.job_id)
                if len(self.crashed_jobs) >= MAX_CRASHED_JOBS:  # rather than fail the whole queue
                    raise WorkerError(
                        f"{MAX_CRASHED_JOBS} jobs in a row crashed on {self.device}. {reason}"
                    )

    def _prove_fit(self) -> None:
        """Jobs that diverge may have bad settings, or a faulty device. A sound job tells which."""
        assert self.process is not None
        self.process.listener = lambda news: None
        self.process.send(Order(uuid.uuid4(), sound_job().model_dump(mode="json"), None, None))
        while not (outcome := self.process.receive(POLL_SECONDS)) and not self.stop.is_set():
            pass
        if isinstance(outcome, Failed | Crashed):
            raise WorkerError(
                f"Even the demo fails on {self.device}, so the device is at fault. "
                f"{outcome.reason} `search retry` queues the trials that failed here again."
            )

    def _train(self, attempt: Attempt) -> Outcome | None:
        """None if the worker was stopped, or lost the job, first."""
        claim, checkpoint = attempt.claim, None
        if self.process is None or not self.process.is_alive():
            self._end_process()
            hang_seconds = max(MIN_HANG_SECONDS, LEASES_UNTIL_HUNG * claim.lease_seconds)
            self.process = TrainingProcess(self.device, hang_seconds)
        if claim.saved_epoch and (checkpoint := self._patiently(claim.checkpoint)):
            log.info("%s: resuming after epoch %d", attempt, claim.saved_epoch)
        self.process.listener = attempt.note
        self.process.send(Order(claim.root_id, claim.spec, checkpoint, self.terms.data_root))

        while True:
            message = self.process.receive(POLL_SECONDS)
            if isinstance(message, Need):
                self.process.send(self._patiently(partial(claim.needed_artifact, message.position)))
            elif message is not None:
                return message
            if not self.process.inbox.empty():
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
                log.warning("%s goes on without the database. %s", attempt, error)
        return True

    def _store(self, attempt: Attempt, outcome: Outcome | None) -> None:
        if self._patiently(partial(attempt.store, outcome), grace=DELIVERY_SECONDS):
            level = logging.INFO if isinstance(outcome, Result) else logging.WARNING
            log.log(level, "%s: %s", attempt, attempt.describe(outcome))
        else:
            log.warning("%s: dropped, as it was cancelled or another worker took it over", attempt)
        self._patiently(partial(self.mirror.publish, attempt.claim.job_id))

    def _patiently(self, call: Callable[[], T], grace: float = 0.0) -> T:
        """Wait out a database outage. Once told to stop, go on for `grace` seconds only."""
        deadline: float | None = None

        def is_out_of_time(_: tenacity.RetryCallState) -> bool:
            nonlocal deadline
            if deadline is None and self.stop.is_set():
                deadline = time.monotonic() + grace
            return deadline is not None and time.monotonic() >= deadline

        # Within the period of grace that leases get after a restart of the database.
        longest = min(3.0, self.terms.lease_seconds / RENEWALS_PER_LEASE)
        return tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(Unreachable),
            wait=tenacity.wait_exponential(0.25, max=longest),
            stop=is_out_of_time,
            before_sleep=_warn_now_and_then,
            reraise=True,
        )(call)

    def _end_process(self) -> None:
        if self.process is not None:
            self.process.close()
            self.process = None


def _warn_now_and_then(state: tenacity.RetryCallState) -> None:
    if state.attempt_number % 20 == 1:
        log.warning("Waiting for the database. %s", state.outcome and state.outcome.exception())
