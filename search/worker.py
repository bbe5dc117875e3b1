"""One worker: claim a job, hold its lease while a child process trains, store the outcome."""

import logging
import threading
import time
import uuid
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import TypeVar

import tenacity

from search.errors import WorkerError
from search.messages import Crashed, Declined, Failed, Need, Outcome
from search.orchestrator import advance
from search.results import job_label
from search.training_process import TrainingProcess
from storage import queue
from storage.errors import StorageError, Unreachable
from storage.mirror import Mirror
from storage.queue import Claim, Scope
from trainers.results import Progress, Result

log = logging.getLogger(__name__)
T = TypeVar("T")

POLL_SECONDS = 0.2
IDLE_SECONDS = 1.0
REPORT_SECONDS = 2.0
RENEWALS_PER_LEASE = 6
RECONSIDER_SECONDS = 300.0
MAX_CRASHED_JOBS = 3


@dataclass
class Attempt:
    claim: Claim
    progress: float = 0.0
    curve: list[tuple[int, float]] = field(default_factory=list)

    def __str__(self) -> str:
        claim = self.claim
        return f"{claim.study_name} {job_label(claim.role, claim.number, claim.spec)}"

    def note(self, progress: Progress) -> None:
        self.progress = progress.epochs_done / progress.epochs
        if progress.objective is not None:
            self.curve.append((progress.epochs_done, progress.objective))


@dataclass
class Worker:
    name: str
    device: str
    mirror: Mirror
    only: uuid.UUID | None  # the one search to work on
    exit_when_idle: bool
    stop: threading.Event
    lease_seconds: float = queue.LEASE_SECONDS
    declined: dict[uuid.UUID, str] = field(default_factory=dict)  # search → why it cannot run here
    reconsider_at: float = 0.0
    crashed_jobs: set[int] = field(default_factory=set)  # since the last result
    process: TrainingProcess | None = None

    def run(self) -> None:
        try:
            while not self.stop.is_set():
                has_open_searches = self._patiently(self._advance_searches)
                if claim := self._patiently(self._claim):
                    self._work_on(Attempt(claim))
                    continue
                # For workers that died between a result and its copy.
                self._patiently(self.mirror.publish_pending)
                # A job running elsewhere keeps its search open: its worker may yet be lost.
                if self.exit_when_idle and not has_open_searches:
                    return
                if not self.exit_when_idle and time.monotonic() > self.reconsider_at:
                    self.declined.clear()  # a mount may be back, or a file mended
                self.stop.wait(IDLE_SECONDS)
        finally:
            self._end_process()

    def _advance_searches(self) -> bool:
        """Plan what follows any finished stage, and return whether a search is still open."""
        for root in queue.open_searches(self.mirror.db, Scope(self.only, self.declined)):
            try:
                advance(self.mirror, root)
            except StorageError:
                raise
            except Exception as error:  # one search that cannot be planned must not starve the rest
                self._decline(root.id, root.name, f"Planning its next stage failed: {error!r}")
                log.warning("%s", self.declined[root.id])
        return bool(queue.open_searches(self.mirror.db, Scope(self.only, self.declined)))

    def _decline(self, root_id: uuid.UUID, name: str, reason: str) -> None:
        self.declined[root_id] = f"{name} cannot run here. {reason}"
        self.reconsider_at = time.monotonic() + RECONSIDER_SECONDS

    def _claim(self) -> Claim | None:
        scope = Scope(self.only, self.declined)
        return queue.claim(self.mirror.db, self.name, scope, self.lease_seconds)

    def _work_on(self, attempt: Attempt) -> None:
        outcome = None
        try:
            outcome = self._train(attempt)
        finally:
            if outcome is None or isinstance(outcome, Crashed):
                self._end_process()
            self._store(attempt, outcome)

        if isinstance(outcome, Result):
            self.crashed_jobs.clear()
        elif isinstance(outcome, Crashed):
            self.crashed_jobs.add(attempt.claim.job_id)
            if len(self.crashed_jobs) >= MAX_CRASHED_JOBS:  # rather than fail the whole queue
                raise WorkerError(
                    f"{MAX_CRASHED_JOBS} jobs in a row crashed on {self.device}. {outcome.reason}"
                )

    def _train(self, attempt: Attempt) -> Outcome | None:
        """None if the worker was stopped or replaced first."""
        if self.process is None or not self.process.is_alive():
            self._end_process()
            self.process = TrainingProcess(self.device)
        self.process.send((attempt.claim.root_id, attempt.claim.spec))

        reported_at, reported = -self.lease_seconds, None
        while not self.stop.is_set():
            waited = time.monotonic() - reported_at
            has_news = attempt.progress != reported and waited > REPORT_SECONDS
            if has_news or waited > self.lease_seconds / RENEWALS_PER_LEASE:
                if not self._report(attempt):
                    return None
                reported_at, reported = time.monotonic(), attempt.progress
            message = self.process.receive(POLL_SECONDS)
            if isinstance(message, Progress):
                attempt.note(message)
            elif isinstance(message, Need):
                self.process.send(
                    self._patiently(partial(attempt.claim.needed_artifact, message.position))
                )
            elif message is not None:
                return message
        return None

    def _report(self, attempt: Attempt) -> bool:
        """Renew the lease and show progress. False once the job has gone to another worker."""
        try:
            if not attempt.claim.renew(attempt.progress, attempt.curve):
                return False
            self.mirror.publish(attempt.claim.job_id)
        except Unreachable as error:
            log.warning("%s goes on without the database. %s", attempt, error)
        return True

    def _store(self, attempt: Attempt, outcome: Outcome | None) -> None:
        claim, level = attempt.claim, logging.WARNING
        write: Callable[[], bool]
        match outcome:
            case Result():
                objective, result = claim.spec.get("objective"), asdict(outcome)
                value = outcome.metrics.get(objective) if objective else None
                per_image = {key: result.pop(key) for key in ("labels", "predictions")}
                write = partial(
                    claim.complete, value, result, attempt.curve, per_image, result.pop("artifact")
                )
                # Test scores are for the verdict; nobody should steer by them.
                score = (
                    "done"
                    if value is None or outcome.split == "test"
                    else f"{objective} {value:.1f}"
                )
                level, news = logging.INFO, f"{score} in {outcome.train_seconds:.1f} s"
            case Failed(reason):
                write, news = partial(claim.fail, reason, attempt.curve), f"FAIL. {reason}"
            case Crashed(reason):
                write, news = partial(claim.crashed, reason), f"crashed. {reason}"
            case Declined(reason):
                self._decline(claim.root_id, claim.study_name, reason)
                write, news = partial(claim.release, reason), f"left to other workers. {reason}"
            case None:
                write, news = claim.release, "handed back"
        if not self._patiently(write):
            level, news = logging.WARNING, "dropped, since another worker has taken it over"
        log.log(level, "%s: %s", attempt, news)
        self._patiently(partial(self.mirror.publish, claim.job_id))

    def _patiently(self, call: Callable[[], T]) -> T:
        """Wait out a database outage, unless the worker is told to stop."""
        return tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(Unreachable),
            wait=tenacity.wait_exponential(max=10),
            stop=tenacity.stop_when_event_set(self.stop),
            sleep=tenacity.sleep_using_event(self.stop),
            before_sleep=lambda state: log.warning(
                "Waiting for the database. %s", state.outcome and state.outcome.exception()
            ),
            reraise=True,
        )(call)

    def _end_process(self) -> None:
        if self.process is not None:
            self.process.close()
            self.process = None
