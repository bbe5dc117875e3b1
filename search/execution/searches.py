"""The searches that one worker serves: it moves them on, and leaves out those it cannot run."""

import logging
import time
import uuid
from dataclasses import asdict, dataclass, field

from search.errors import WorkerError
from search.planning.orchestrator import queue_next_stages, wants_another_trial
from search.render.exports import as_note
from search.render.study_answer import answer_of
from search.render.subject import Subject
from search.results.comparison import compare
from search.results.results import StudyResults
from search.results.verdict import reach_verdict
from spaces.errors import InputError
from storage import queue
from storage.creation import conclude
from storage.errors import Rejected, StorageError
from storage.mirror import Mirror
from storage.queue import Scope
from storage.schema import TRIAL
from storage.studies import StudyRow, studies_of_search

log = logging.getLogger(__name__)
RECONSIDER_SECONDS = 300.0


@dataclass
class ServedSearches:
    mirror: Mirror
    only: uuid.UUID | None
    lease_seconds: float
    declined: dict[uuid.UUID, str] = field(default_factory=dict)  # search → why it cannot run here
    given_up: set[uuid.UUID] = field(default_factory=set)  # declined, and never reconsidered
    reconsider_at: float = 0.0

    @property
    def scope(self) -> Scope:
        return Scope(self.only, self.declined)

    def advance_all(self) -> bool:
        """Plan what follows any finished stage, and return whether a search is still open."""
        db = self.mirror.db
        db.set_up()  # a newer release may have upgraded it meanwhile
        for root in queue.open_searches(db, self.scope):
            try:
                advance(self.mirror, root, self.lease_seconds)
            except Exception as error:  # one search that cannot be planned must not starve the rest
                if isinstance(error, StorageError) and not isinstance(error, Rejected):
                    raise
                cause = str(error) if isinstance(error, InputError | Rejected) else repr(error)
                self.decline(root.id, root.name, f"Planning its next stage failed: {cause}")
                log.warning("%s", self.declined[root.id])
        return bool(queue.open_searches(db, self.scope))

    def decline(self, root_id: uuid.UUID, name: str, reason: str) -> None:
        self.declined[root_id] = f"{name} cannot run here. {reason}"
        self.reconsider_at = time.monotonic() + RECONSIDER_SECONDS

    def give_up(self, root_id: uuid.UUID, name: str, reason: str) -> None:
        self.decline(root_id, name, reason)
        self.given_up.add(root_id)
        log.warning("%s", self.declined[root_id])

    def reconsider(self) -> None:
        if self.only and not studies_of_search(self.mirror.db, self.only):
            raise WorkerError("The study that it was to work on has been deleted.")
        if time.monotonic() > self.reconsider_at:  # a mount may be back, or a file mended
            self.declined = {root: self.declined[root] for root in self.given_up}


def advance(mirror: Mirror, root: StudyRow, lease_seconds: float = queue.LEASE_SECONDS) -> None:
    """Queue a search's next trials or its next stage, if they are due, or conclude it."""
    db = mirror.db
    if queue.has_unfinished_jobs(db, root) and not wants_another_trial(db, root):
        return
    with queue.planning(db, root, lease_seconds) as is_ours:
        if not is_ours:
            return
        history = queue_next_stages(db, root)
        mirror.publish_pending()
        if history is None:
            return
        verdict = reach_verdict(compare(db, history))
        with_trials = {job.study_id for job in history.jobs if job.role == TRIAL}
        for study in history.studies:
            if study.id in with_trials | {root.id}:
                results = StudyResults(db, history, study, None if study.stage else verdict)
                mirror.write_note(study, as_note(answer_of(Subject(results)).brief()))
        # Last, so that a crash repeats it all.
        conclude(db, history.root, asdict(verdict) if verdict else None)
