"""The trials that a search has yet to queue, and the time that it has left for them."""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from operator import attrgetter

from storage.activity import AttemptRow, list_attempts
from storage.database import Database
from storage.studies import StudyRow, count_first_tries, studies_of_search, tally

PAUSE_SECONDS = 10.0  # a shorter gap between two jobs is the workers' own overhead


def seconds_worked(attempts: Iterable[AttemptRow]) -> float:
    """Return the time on the clock while the search was being worked on, by however many."""
    total, until = 0.0, -math.inf
    for attempt in sorted(attempts, key=attrgetter("started_at")):
        start = until if attempt.started_at < until + PAUSE_SECONDS else attempt.started_at
        total += max(0, attempt.seen_at - start)
        until = max(until, attempt.seen_at)
    return total


@dataclass(frozen=True)
class Backlog:
    trials: int = 0
    jobs: float = 0.0  # an estimate, with what they need, of those that there is time for


def has_later_stages(root: StudyRow, unfinished: Collection[str | None]) -> bool:
    """Return whether a stage waits for one of these. No estimate of the time covers its jobs."""
    stages = root.definition.get("stages", ()) if root.is_open else ()
    return any(name in unfinished for stage in stages for name in stage["after"] if name)


def read_backlog(db: Database, study: StudyRow, root: StudyRow) -> Backlog:
    """Count the unqueued trials of a stage, or of all the stages that a search has begun."""
    sizes = {
        stage["name"]: stage["size"] for stage in root.definition.get("stages", ()) if stage["size"]
    }
    if not (sizes and root.is_open):
        return Backlog()
    stages, queued = studies_of_search(db, root.id), count_first_tries(db, root)
    lacking = {row.id: max(0, sizes.get(row.stage, 0) - queued[row.id]) for row in stages}
    trials = lacking.get(study.id, 0) if study.stage else sum(lacking.values())
    if not trials:
        return Backlog()
    counts = tally(db, study)
    jobs = trials * counts.jobs / max(1, counts.trials.total())
    limit = root.definition.get("seconds")
    worked = seconds_worked(list_attempts(db, root)) if limit else 0
    if limit and worked:
        if worked >= limit:
            return Backlog()
        jobs = min(jobs, (limit - worked) * (counts.progress - counts.reused) / worked or jobs)
    return Backlog(trials, jobs)
