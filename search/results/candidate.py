"""One row of a comparison: a recipe in a whole experiment, with what its seeds have scored."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Self

import numpy as np
from numpy.typing import NDArray

from search.records import BenchmarkRow, Estimate
from search.results.history import History
from search.results.intervals import Jobs, estimates
from search.results.row import Row
from search.results.selection import Scored
from spaces.experiment import Split, spelled_epochs
from spaces.stored_recipe import StoredRecipe
from storage.database import Database
from storage.schema import FAIL
from storage.studies import JobRow, Json, read_predictions
from trainers.runtime.results import SessionScores
from trainers.validation.metrics import summarise


@dataclass(frozen=True)
class Outcome:
    """One seed of a candidate."""

    seed: int
    task_sizes: tuple[int, ...]
    jobs: dict[int, JobRow]  # the complete test jobs, by session
    validation_job: JobRow | None  # where validation is a job of its own
    has_failed: bool

    @property
    def last_job(self) -> JobRow:
        return self.jobs[max(self.jobs)]

    @property
    def last(self) -> Json:
        return self.last_job.result or {}

    @property
    def has_last_session(self) -> bool:
        return len(self.task_sizes) - 1 in self.jobs

    @property
    def is_whole(self) -> bool:
        return len(self.jobs) == len(self.task_sizes)

    @cached_property
    def metrics(self) -> dict[str, float | None]:
        scores = [
            SessionScores(**next(s for s in (job.result or {})["sessions"] if s["session"] == n))
            for n, job in sorted(self.jobs.items())
        ]
        return summarise(scores, self.task_sizes)

    @property
    def validation_metrics(self) -> Json | None:
        if self.validation_job:
            return (self.validation_job.result or {}).get("metrics")
        return self.last.get("validation_metrics")

    @property
    def train_seconds(self) -> float:
        distinct = {job.id: job.result or {} for job in self.jobs.values()}
        return float(sum(result.get("train_seconds", 0) for result in distinct.values()))

    def confusions(self, db: Database) -> NDArray[np.int64]:
        """Count the test images by [true, predicted] class after the last session."""
        stored = read_predictions(db, self.last_job)
        counts = np.zeros((sum(self.task_sizes),) * 2, np.int64)
        np.add.at(counts, (stored["labels"], stored["predictions"]), 1)
        return counts


@dataclass(frozen=True, eq=False)
class Candidate:
    history: History
    row: Row
    chosen_by: Scored | None = None  # in a search. A benchmark chooses by the runs themselves
    shows_budget: bool = False  # in its name, where a benchmark has several

    @classmethod
    def of_finalist(cls, history: History, scored: Scored) -> Self:
        """Return a candidate that has validation scores alone."""
        epochs = history.definition.experiment.epochs
        return cls(
            history, Row(label=scored.recipe.method, recipe=scored.recipe, epochs=epochs), scored
        )

    @property
    def label(self) -> str:
        return self.row.label

    @property
    def name(self) -> str:
        """What tells it from the other rows: its label, and its budget where they differ in it."""
        return f"{self.label}, {spelled_epochs(self.epochs)}" if self.shows_budget else self.label

    @property
    def recipe(self) -> StoredRecipe:
        return self.row.recipe

    @property
    def epochs(self) -> int:
        return self.row.epochs

    @property
    def trials(self) -> int:
        return self.row.trials

    @property
    def uses_old_data(self) -> bool:
        return self.row.uses_old_data

    @cached_property
    def outcomes(self) -> list[Outcome]:
        """The seeds whose last session has been scored. Earlier sessions may be missing."""
        return [outcome for outcome in self._every_seed if outcome.has_last_session]

    @property
    def failed(self) -> int:
        return sum(outcome.has_failed for outcome in self._every_seed)

    @property
    def is_flattered(self) -> bool:
        """Whether its validation mean may lack the seeds that went badly."""
        return not self.row.role and bool(self.failed)

    @cached_property
    def metrics(self) -> dict[str, Estimate]:
        return estimates([outcome.metrics for outcome in self.outcomes])

    def mean(self, metric: str) -> float | None:
        """Return a test metric's mean over seeds, if it was measured."""
        return _mean(outcome.metrics.get(metric) for outcome in self.outcomes)

    def metrics_of_session(self, session: int) -> dict[str, Estimate]:
        """Average the metrics of the joint-training jobs for this session."""
        jobs = (outcome.jobs.get(session) for outcome in self._every_seed)
        return estimates([job.result["metrics"] for job in jobs if job and job.result])

    @cached_property
    def validation_metrics(self) -> dict[str, Estimate]:
        """The validation scores that it was chosen by, or else those of its runs."""
        if not self.chosen_by:
            return estimates([outcome.validation_metrics or {} for outcome in self.outcomes])
        if self.chosen_by.cross_fitted:
            return estimates([self.chosen_by.cross_fitted])
        return estimates([job.result["metrics"] for job in self.chosen_by.jobs if job.result])

    @property
    def keeps_limit(self) -> bool:
        if self.chosen_by:
            return self.chosen_by.keeps_limit
        return self.history.keeps_limit([o.validation_job or o.last_job for o in self.outcomes])

    @property
    def validation(self) -> float | None:
        """The validation objective. None if it had no part in the choice."""
        took_part = self.chosen_by or not self.row.role
        found = self.validation_metrics.get(self.history.definition.objective)
        return found.mean if found and took_part else None

    def last_jobs(self, split: Split) -> dict[int, JobRow]:
        """Return, by seed, the jobs that hold the last session's predictions on this split."""
        if split == "test":
            return {outcome.seed: outcome.last_job for outcome in self.outcomes}
        of_runs = (outcome.validation_job for outcome in self._every_seed)
        jobs = [*(self.chosen_by.jobs if self.chosen_by else ()), *of_runs]
        return {j.spec["seed"]: j for j in jobs if j and j.result and j.spec["kind"] == "joint"}

    def session_jobs(self, split: Split) -> dict[int, Jobs]:
        """Return, by seed and then by session, the jobs that hold predictions on this split."""
        if split == "test":
            return {outcome.seed: outcome.jobs for outcome in self.outcomes}
        return {
            seed: {(job.result or {})["sessions"][-1]["session"]: job}
            for seed, job in self.last_jobs(split).items()
        }

    def values(self, split: Split, metric: str) -> dict[int, float]:
        """Return a metric by seed."""
        found: dict[int, Json] = {o.seed: o.metrics for o in self.outcomes}
        if split == "validation":
            found = {o.seed: o.validation_metrics or {} for o in self.outcomes}
            found |= {s: (j.result or {})["metrics"] for s, j in self.last_jobs(split).items()}
        return {seed: m[metric] for seed, m in found.items() if m.get(metric) is not None}

    @property
    def train_seconds(self) -> float | None:
        """The mean time to train all sessions."""
        return _mean(outcome.train_seconds for outcome in self.outcomes if outcome.is_whole)

    def cost(self, name: str) -> float | None:
        return _mean(outcome.last.get(name) for outcome in self.outcomes)

    def as_row(self) -> BenchmarkRow:
        return BenchmarkRow(
            label=self.label,
            method=self.recipe.method,
            params=self.history.definition.listing.params(self.recipe.params),
            epochs=self.epochs,
            trials=self.trials,
            seeds=tuple(outcome.seed for outcome in self.outcomes),
            failed=self.failed,
            metrics=self.metrics,
            validation=self.validation,
            train_seconds=self.train_seconds,
            update_seconds=self.cost("update_seconds"),
            flops=self.cost("flops"),
            parameters=self.cost("parameters"),
            protocol=self.outcomes[0].last.get("protocol") if self.outcomes else None,
        )

    @cached_property
    def _every_seed(self) -> list[Outcome]:
        jobs = self.history.jobs_of(self.row)
        return [
            self._outcome(seed, [job for job in jobs if job.spec["seed"] == seed])
            for seed in self.row.seeds
        ]

    def _outcome(self, seed: int, jobs: list[JobRow]) -> Outcome:
        by_session = {
            scores["session"]: job
            for job in jobs
            if job.result and job.spec["split"] == "test"
            for scores in job.result["sessions"]
        }
        return Outcome(
            seed,
            self.history.definition.experiment.task_sizes,
            by_session,
            next((job for job in jobs if job.spec["split"] == "validation"), None),
            has_failed=any(job.state == FAIL for job in jobs),
        )


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None
