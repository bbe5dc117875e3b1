"""A stored study in memory: its definition, its rows and all its jobs."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from statistics import fmean

from search.results.backlog import seconds_worked
from search.results.row import Aside, RecordedRun, Row
from spaces.definitions import parse_definition
from spaces.errors import InputError
from spaces.stage import Purpose, Stage
from spaces.stored_recipe import StoredRecipe
from spaces.study import SearchDefinition, StudyDefinition
from storage.activity import AttemptRow, list_attempts
from storage.database import Database
from storage.schema import SUPPORT, UNFINISHED
from storage.studies import JobRow, Json, StudyRow, list_jobs, read_rows, studies_of_search

ROUNDING = 1e-9
DECIDE_IMAGES = ("fingerprint", "validation", "class_order", "shot_draw", "rehearsal_draw")


@dataclass(frozen=True)
class History:
    definition: StudyDefinition
    studies: Sequence[StudyRow] = ()  # the root, then its stages; none before it is stored
    jobs: Sequence[JobRow] = ()
    attempts: Mapping[int, list[AttemptRow]] = field(default_factory=dict)  # by job
    rows: Sequence[Row] = ()

    @property
    def root(self) -> StudyRow:
        return self.studies[0]

    @property
    def plan(self) -> Sequence[Stage]:
        return self.definition.stages

    @cached_property
    def has_fresh_rehearsals(self) -> bool:
        """Return whether its finalists are validated on other images than its trials are."""
        confirming = self.listed(self.stages(Purpose.CONFIRMATION))
        return any(job.spec["experiment"]["rehearsal_draw"] != 1 for job in confirming)

    def is_settled(self) -> bool:
        return all(job.state not in UNFINISHED for job in self.jobs)

    def stages(self, *purposes: Purpose) -> list[Stage]:
        return [stage for stage in self.plan if stage.purpose in purposes]

    def has(self, stage: Stage) -> bool:
        return any(study.stage == stage.name for study in self.studies)

    def has_finished(self, stage: Stage) -> bool:
        return self.has(stage) and all(job.state not in UNFINISHED for job in self.listed([stage]))

    def is_frozen(self, stage: Stage) -> bool:
        """Return whether a later stage was chosen from its results, which must then not change."""
        return any(
            stage.name in later.after and not later.replans and self.has(later)
            for later in self.plan
        )

    def listed(self, stages: Iterable[Stage]) -> list[JobRow]:
        """List the trials or repeats of these stages, in the order in which they were queued."""
        names = {stage.name for stage in stages}
        wanted = {study.id for study in self.studies if study.stage in names}
        return [job for job in self.jobs if job.study_id in wanted and job.role != SUPPORT]

    def competing(self, *purposes: Purpose) -> list[JobRow]:
        """List the trials that can win, of all stages or of those with these purposes."""
        stages = self.stages(*purposes) if purposes else self.plan
        return self.listed(stage for stage in stages if stage.competes)

    def count_settings(self, stages: Iterable[Stage]) -> int:
        """Count the settings that these stages tried. Retries and later rungs try no new ones."""
        return sum(job.retry_of is None for job in self.listed(s for s in stages if s.samples))

    def count_unqueued(self, stage: Stage) -> int:
        """Count the trials that a paced stage has yet to queue, or had no time for."""
        return max(0, (stage.size or 0) - self.count_settings([stage]))

    def seconds_worked(self) -> float:
        return seconds_worked(chain.from_iterable(self.attempts.values()))

    def seconds_left(self) -> float:
        """Return what is left of a search's --time."""
        if not (isinstance(self.definition, SearchDefinition) and self.definition.seconds):
            return math.inf
        return max(0, self.definition.seconds - self.seconds_worked())

    def cut_short(self) -> list[Stage]:
        """List the stages that --time has left with fewer trials than were asked for."""
        stages = () if self.seconds_left() else self.plan
        return [stage for stage in stages if self.has(stage) and self.count_unqueued(stage)]

    def jobs_of(self, row: Row | RecordedRun) -> list[JobRow]:
        # A worker may add a stage and its rows while they are being read.
        return [self._by_id[job_id] for job_id in row.job_ids if job_id in self._by_id]

    def jobs_in_role(self, role: Aside) -> list[JobRow]:
        return [job for row in self.rows if row.role == role for job in self.jobs_of(row)]

    def keeps_limit(self, jobs: Sequence[JobRow]) -> bool:
        """Return whether these jobs' mean base accuracy is known to be within --max-base-drop."""
        if not (limit := self.definition.base_limit):
            return True
        drops = [drop for drop in map(self._base_drop, jobs) if drop is not None]
        return bool(drops) and fmean(drops) <= limit.points + ROUNDING

    def _base_drop(self, job: JobRow) -> float | None:
        if not job.result:
            return None
        start = job.result.get("base_session_acc")
        start = self._reference_accuracy(job.spec) if start is None else start
        metrics = job.result["metrics"] if job.spec["split"] == "validation" else None
        # Where it chose a head, the model is that head's, whichever one each half preferred.
        metrics = next((head["metrics"] for head in job.result.get("heads", [])), None) or metrics
        metrics = metrics or job.result.get("validation_metrics")
        return None if start is None or not metrics else float(start - metrics["base_acc"])

    def _reference_accuracy(self, spec: Json) -> float | None:
        """Return standard training's base accuracy on the images that a job is validated on."""
        experiments = experiments_of(spec)
        accuracies = [
            reference.result["metrics"]["base_acc"]
            for reference in self.jobs_in_role("reference")
            if reference.result and reference.spec["experiment"] in experiments
        ]
        return fmean(accuracies) if len(accuracies) >= len(experiments) else None

    @cached_property
    def _by_id(self) -> dict[int, JobRow]:
        return {job.id: job for job in self.jobs}


def read_history(db: Database, study: StudyRow) -> History:
    """Read the whole search that this study belongs to."""
    studies = studies_of_search(db, study.root_id)
    if not studies:
        raise InputError(f"The study {study.name!r} has been deleted.")
    root, known = studies[0], {stage.id for stage in studies}
    # A worker may add a stage between the two reads.
    jobs = [job for job in list_jobs(db, root) if job.study_id in known]
    attempts = defaultdict(list)
    for attempt in list_attempts(db, root):
        attempts[attempt.job_id].append(attempt)
    rows = [Row.from_stored(row) for row in read_rows(db, root)]
    return History(parse_definition(root.definition), studies, jobs, attempts, rows)


def experiments_of(spec: Json) -> list[Json]:
    """Return a job's experiment. A head trial has one for each draw of the rehearsal."""
    experiment = spec["experiment"]
    draws = set(spec.get("rehearsal_draws", [experiment["rehearsal_draw"]]))
    return [experiment | {"rehearsal_draw": draw} for draw in sorted(draws)]


def validation_sets(jobs: Iterable[JobRow]) -> set[tuple[object, ...]]:
    """Tell apart the sets of images that these jobs are validated on."""
    experiments = (experiment for job in jobs for experiment in experiments_of(job.spec))
    return {tuple(experiment[key] for key in DECIDE_IMAGES) for experiment in experiments}


def recipe_of(job: JobRow, study: StudyDefinition) -> StoredRecipe:
    """Return the recipe that a job scored. For a head trial that includes the finalist it chose."""
    scored = job.result or job.spec
    names = scored["method"].split("+")
    plugins = {
        name: source
        for part in [job.spec, *job.spec.get("finalists", [])]
        for name, source in part["plugins"].items()
        if name in names
    }
    params = scored["params"] | study.variation_in(job.spec).to_params()
    return StoredRecipe(method=scored["method"], params=params, plugins=plugins)
