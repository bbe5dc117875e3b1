"""A stored search in memory: its definition, its stages and all their jobs."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter
from statistics import mode
from typing import Self

from spaces.errors import InputError
from spaces.jobs import Job
from spaces.recipe import Recipe
from spaces.study import StudyDefinition
from storage.activity import AttemptRow, list_attempts
from storage.database import Database
from storage.schema import SUPPORT, UNFINISHED
from storage.studies import JobRow, Json, StudyRow, list_jobs, studies_of_search


@dataclass(frozen=True)
class History:
    studies: list[StudyRow]  # the root, then its stages
    jobs: list[JobRow]
    attempts: dict[int, list[AttemptRow]]  # by job

    @classmethod
    def read(cls, db: Database, study: StudyRow) -> Self:
        studies = studies_of_search(db, study.root_id)
        if not studies:
            raise InputError(f"The study {study.name!r} has been deleted.")
        known = {stage.id for stage in studies}
        # A worker may add a stage between the two reads.
        jobs = [job for job in list_jobs(db, studies[0]) if job.study_id in known]
        attempts = defaultdict(list)
        for attempt in list_attempts(db, studies[0]):
            attempts[attempt.job_id].append(attempt)
        return cls(studies, jobs, attempts)

    @property
    def root(self) -> StudyRow:
        return self.studies[0]

    @cached_property
    def definition(self) -> StudyDefinition:
        return StudyDefinition.from_stored(self.root.definition)

    def is_settled(self) -> bool:
        return all(job.state not in UNFINISHED for job in self.jobs)

    def has_stage(self, stage: str) -> bool:
        return any(study.stage == stage for study in self.studies)

    def listed(self, stages: Collection[str | None]) -> list[JobRow]:
        """The trials or repeats of these stages. None is the root."""
        wanted = {study.id for study in self.studies if study.stage in stages}
        return [job for job in self.jobs if job.study_id in wanted and job.role != SUPPORT]

    def find(self, job: Job) -> JobRow | None:
        """Through Recipe, so that a setting which a later release adds does not break the match."""
        alike = self._by_run.get(_run_of(job.model_dump()), [])
        recipe = job.recipe()
        return next((row for row in reversed(alike) if _asked_for(row) == recipe), None)

    def count_settings(self, stages: Collection[str | None]) -> int:
        """The settings that these stages tried. A retry tries none that is new."""
        return sum(job.retry_of is None for job in self.listed(stages))

    @cached_property
    def on_another_test_set(self) -> set[int]:
        """Jobs that saw other test images than most did, as on a host with a partial copy."""
        seen = {
            job.id: job.result["scored_on"]
            for job in self.jobs
            if job.spec.get("split") == "test" and job.result and job.result["metrics"]
        }
        usual = mode(seen.values()) if seen else None
        return {job_id for job_id, images in seen.items() if images != usual}

    @cached_property
    def _by_run(self) -> dict[object, list[JobRow]]:
        found: dict[object, list[JobRow]] = defaultdict(list)
        for job in self.jobs:
            if job.spec["kind"] == "joint":
                found[_run_of(job.spec)].append(job)
        return found


def recipe_of(job: JobRow) -> Recipe:
    """A head trial's result names the finalist that it chose, so the result comes first."""
    source = job.result or job.spec
    return Recipe.parse(source["method"], source["params"])


def _run_of(spec: Json) -> object:
    axes = itemgetter("epochs", "split_seed")(spec["experiment"])
    return itemgetter("method", "sessions", "seed", "split")(spec), axes


def _asked_for(job: JobRow) -> Recipe:
    return Recipe.parse(job.spec["method"], job.spec["params"])
