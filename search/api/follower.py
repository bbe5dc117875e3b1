"""Follow a study while any workers train it: show its progress, and hand on finished trials."""

from collections.abc import Callable
from contextlib import suppress

from search.records import Curve, Trial
from search.render.progress import ProgressDisplay
from search.results.backlog import Backlog, has_later_stages, read_backlog
from search.results.history import History
from search.results.results import as_trial
from search.results.studies import job_label
from storage.activity import list_attempts
from storage.database import Database
from storage.errors import Unreachable
from storage.schema import COMPLETE, FAIL, UNFINISHED
from storage.studies import (
    StudyRow,
    finished_job_ids,
    list_jobs,
    read_job,
    studies_of_search,
    tally,
)


class TrialFeed:
    """Calls `on_trial` once for each trial that had not finished in the history it starts from."""

    def __init__(
        self, db: Database, before: History, on_trial: Callable[[Trial, Curve], object] | None
    ) -> None:
        self.db, self.on_trial, self.definition = db, on_trial, before.definition
        self.delivered = {job.id for job in before.jobs if job.state not in UNFINISHED}

    def deliver(self, root: StudyRow) -> None:
        if self.on_trial is None:
            return
        job_ids = [i for i in finished_job_ids(self.db, root) if i not in self.delivered]
        names = {study.id: study.name for study in studies_of_search(self.db, root.id)}
        for job_id in job_ids:
            job, curve = read_job(self.db, job_id)
            attempts = list_attempts(self.db, root, job_id)
            trial = as_trial(job, names[job.study_id], attempts, self.definition)
            self.delivered.add(job_id)
            self.on_trial(trial, curve)


class Follower:
    """Shows the stages that are under way. Later ones are not planned yet, so the ETA is theirs."""

    def __init__(
        self, db: Database, root: StudyRow, display: ProgressDisplay, feed: TrialFeed
    ) -> None:
        self.db, self.root, self.display, self.feed = db, root, display, feed
        self.stages: list[str] = []
        self.jobs = self.jobs_before = 0
        self.backlog = Backlog()

    def refresh(self) -> None:
        with suppress(Unreachable):  # the workers report an outage and wait it out
            self.feed.deliver(self.root)
            self._show()

    def _show(self) -> None:
        counts = tally(self.db, self.root)
        done = counts.trials[COMPLETE] + counts.trials[FAIL]
        if counts.jobs != self.jobs:
            stages = studies_of_search(self.db, self.root.id)[1:]
            self.stages = [str(stage.stage) for stage in stages if tally(self.db, stage).unfinished]
            if has_later_stages(self.root, self.stages):
                self.stages.append("and more stages may follow")
            if self.jobs and not self.backlog.trials:  # or these were counted on
                self.jobs_before = self.jobs
                self.display.restart(initial=None)
            self.jobs = counts.jobs
        self.backlog = backlog = read_backlog(self.db, self.root, self.root)
        running = [
            (f"  {job_label(job.role, job.number, job.spec)}", job.progress, job.worker or "")
            for job in list_jobs(self.db, self.root, only_running=True)
        ]
        label = f"{done} of {counts.trials.total() + backlog.trials} trials"
        if self.stages:
            label += f" so far, now {', '.join(self.stages)}"
        expected = counts.jobs + backlog.jobs - self.jobs_before
        fraction = (counts.progress - self.jobs_before) / max(1, expected)
        self.display.update(label, fraction, running)
