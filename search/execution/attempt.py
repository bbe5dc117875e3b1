"""One attempt at a job, as its worker knows it and tells the database."""

import math
import time
from dataclasses import asdict, replace

from search.execution.messages import Checkpoint, Crashed, Declined, Failed, JobOutcome
from search.results.studies import job_label
from storage.claims import Claim, Curve
from storage.errors import Rejected, StorageError
from trainers.runtime.results import PER_IMAGE, Progress, Result

REPORT_SECONDS = 2.0
RENEWALS_PER_LEASE = 6
UPLOAD_SHARE = 0.02  # of the time, at most: Postgres logs every checkpoint in full


class RunningAttempt:
    def __init__(self, claim: Claim) -> None:
        self.claim = claim
        self.epoch, self.epochs = claim.saved_epoch, claim.epochs
        self.points = {epoch: value for epoch, value in claim.curve if epoch <= claim.saved_epoch}
        self.checkpoint: Checkpoint | None = None
        self.saved_epoch = claim.saved_epoch
        self.reported_at, self.reported_epoch = -math.inf, self.epoch
        self.upload_at = time.monotonic() + claim.lease_seconds

    def __str__(self) -> str:
        claim = self.claim
        return f"{claim.study_name} {job_label(claim.role, claim.number, claim.spec)}"

    @property
    def curve(self) -> Curve:
        return sorted(self.points.items())

    def note(self, news: Progress | Checkpoint) -> None:
        """Record news from the training process. The thread that reads that process calls this."""
        progress = news.progress if isinstance(news, Checkpoint) else news
        self.epoch, self.epochs = progress.epochs_done, progress.epochs
        if progress.objective is not None and math.isfinite(progress.objective):
            self.points[progress.epochs_done] = progress.objective
        if isinstance(news, Checkpoint):  # last, so that its upload has the curve up to it
            self.checkpoint = news

    def is_report_due(self) -> bool:
        interval = self.claim.lease_seconds / RENEWALS_PER_LEASE
        if self.epoch != self.reported_epoch:
            interval = min(REPORT_SECONDS, interval)
        return time.monotonic() - self.reported_at > interval

    def renew(self) -> bool:
        """Renew the lease. False once the job is cancelled or has gone to another worker."""
        self.reported_at, self.reported_epoch = time.monotonic(), self.epoch
        return self.claim.renew(self.epoch, self.epochs, self.curve)

    def report(self) -> bool:
        """Renew the lease, and upload the checkpoint if that is due."""
        if not self.renew():
            return False
        if time.monotonic() >= self.upload_at:
            self._upload()
        return True

    def store(self, outcome: JobOutcome | None) -> bool:
        """Store the outcome, or hand the job back for None. Return False if the job was lost."""
        claim = self.claim
        match outcome:
            case Result():
                result = asdict(outcome)
                per_image = {key: result.pop(key) for key in PER_IMAGE}
                built = {key: result.pop(key) for key in ("artifact", "without_model")}
                return claim.complete(self._value(outcome), result, self.curve, per_image, **built)
            case Failed(reason):
                return claim.fail(reason, self.curve)
            case Declined(reason):
                return claim.decline(reason)
        self._upload()
        return claim.crashed(outcome.reason) if outcome else claim.release()

    def simplify(self, outcome: JobOutcome | None, error: StorageError) -> JobOutcome | None:
        """Drop what the database may not have taken, and return what to store in its place."""
        self.checkpoint, self.points = None, dict(self.claim.curve)
        if isinstance(outcome, Result) and isinstance(error, Rejected):
            outcome = Failed(f"Its result cannot be stored. {error}")
        elif isinstance(outcome, Result):  # the job is sound, and another worker's link may be too
            outcome = Declined(f"The database answers, but a result does not get through. {error}")
        return outcome and replace(outcome, reason=_as_ascii(outcome.reason))

    def describe(self, outcome: JobOutcome | None) -> str:
        match outcome:
            case Result():
                # Test scores are for the verdict; nobody should steer by them.
                value = None if outcome.split == "test" else self._value(outcome)
                score = "done" if value is None else f"{self.claim.spec['objective']} {value:.1f}"
                return f"{score} in {outcome.train_seconds:.1f} s"
            case Failed(reason):
                return f"FAIL. {reason}"
            case Crashed(reason):
                return f"crashed. {reason}"
            case Declined(reason):
                return f"left to other workers. {reason}"
        return "handed back"

    def _value(self, result: Result) -> float | None:
        return result.metrics.get(self.claim.spec.get("objective", ""))

    def _upload(self) -> None:
        checkpoint = self.checkpoint
        if checkpoint is None or checkpoint.progress.epochs_done == self.saved_epoch:
            return
        progress, started = checkpoint.progress, time.monotonic()
        try:
            self.claim.save(checkpoint.data, progress.epochs_done, progress.epochs, self.curve)
            self.saved_epoch = progress.epochs_done
        finally:  # an upload that fails has taken its time too
            now = time.monotonic()
            self.upload_at = now + max(self.claim.lease_seconds, (now - started) / UPLOAD_SHARE)


def _as_ascii(text: str) -> str:
    """Escape the characters that some databases cannot hold."""
    return text.encode("ascii", "backslashreplace").decode().replace("\0", "\\x00")
