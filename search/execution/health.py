"""Tell a faulty device from faulty jobs, when jobs crash, diverge or run out of memory."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass, field

from search.errors import WorkerError
from search.execution.messages import Crashed, Declined, Failed, JobOutcome
from spaces.jobs import Job
from spaces.recipe import STANDARD, Recipe
from spaces.runs import Run
from spaces.study import DEFAULT_OBJECTIVE
from storage.claims import MAX_CRASHES_IN_PLACE, Claim
from storage.schema import DECLINED, TRIAL
from trainers.data.digits import load_digits
from trainers.run.preparation import define_experiment

MAX_CRASHED_JOBS = 3


def smoke_job() -> Job:
    """Return a job that takes a moment and cannot fail on a device that works."""
    run = Run(experiment=define_experiment("digits", load_digits(), epochs=1), seed=1)
    return run.job(Recipe.parse(STANDARD, {}), DEFAULT_OBJECTIVE, "validation")


@dataclass
class DeviceFaults:
    """What has gone wrong on one device since its last result. Its workers share this."""

    crashed_jobs: dict[int, Claim] = field(default_factory=dict)
    # By search, the settings that ran out of memory. Only that search's result clears them.
    too_large: dict[uuid.UUID, set[str]] = field(default_factory=dict)


@dataclass
class DeviceHealth:
    """Judges one worker's faults, and raises WorkerError once its device fails the smoke job."""

    device: str
    train: Callable[[Job], JobOutcome | None]  # None if the worker was stopped first
    faults: DeviceFaults
    failures: int = 0  # since this worker's last result
    tested_after: set[int] = field(default_factory=set)  # the crashed jobs at the last smoke job

    def note_result(self, claim: Claim) -> None:
        self.faults.crashed_jobs.clear()
        self.faults.too_large.pop(claim.root_id, None)
        self.failures, self.tested_after = 0, set()

    def judge_lack_of_memory(self, claim: Claim, reason: str) -> Failed | Declined:
        """Fail the job, unless it has fitted before or the device is too small for its search."""
        has_fitted = claim.saved_epoch and not claim.crashes  # and failing would drop that work
        if has_fitted and claim.count_in_place(DECLINED) + 1 < MAX_CRASHES_IN_PLACE:
            return Declined(reason)
        settings = self.faults.too_large.setdefault(claim.root_id, set())
        settings.add(f"{claim.spec['method']} {claim.spec['params']}")  # seeds count as one
        return Failed(reason) if len(settings) < MAX_CRASHED_JOBS else Declined(reason)

    def note_failure(self) -> None:
        self.failures += 1
        if self.failures % MAX_CRASHED_JOBS == 0:
            self._test_device(f"{MAX_CRASHED_JOBS} jobs in a row diverged")

    def note_crash(self, claim: Claim) -> int | None:
        """Return how many of a search's jobs crashed, if it should be left to other workers.

        The runs of one method may crash until they fail. That is the method's fault.
        """
        if claim.job_id in self.faults.crashed_jobs and not self.tested_after:
            self.tested_after = {claim.job_id}
            self._test_device("A job crashed twice")  # since a third crash would fail it
        self.faults.crashed_jobs[claim.job_id] = claim
        crashed = list(self.faults.crashed_jobs.values())  # other workers may add to them meanwhile
        ids = {job.job_id for job in crashed}
        if len(ids) < MAX_CRASHED_JOBS or ids == self.tested_after:
            return None
        self.tested_after = ids
        self._test_device(f"{MAX_CRASHED_JOBS} jobs in a row crashed")
        suspects = {
            job.job_id if job.role == TRIAL else job.spec["method"]
            for job in crashed
            if job.root_id == claim.root_id
        }
        return len(suspects) if len(suspects) >= MAX_CRASHED_JOBS else None

    def _test_device(self, symptom: str) -> None:
        outcome = self.train(smoke_job())
        if isinstance(outcome, Crashed):  # which may be a stray kill
            outcome = self.train(smoke_job())
        if not isinstance(outcome, Failed | Crashed):
            return
        raise WorkerError(
            f"{symptom} on {self.device}, and so did the demo, so the device is at fault. "
            f"{outcome.reason} `search retry` queues any that failed here again."
        )
