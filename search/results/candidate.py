"""One row of a comparison: a recipe in a whole experiment, with what its runs have scored."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Self, get_args

import numpy as np
from numpy.typing import NDArray

from search.records import BenchmarkRow, Estimate, Role
from search.results.history import History
from search.results.intervals import Jobs, estimate, estimates
from search.results.row import RecordedRun, Row
from search.results.selection import Scored
from spaces.experiment import Experiment, Split, spelled_epochs
from spaces.runs import Replicate
from spaces.stored_recipe import StoredRecipe
from storage.database import Database
from storage.schema import FAIL
from storage.studies import JobRow, Json, read_predictions
from trainers.runtime.results import SessionScores
from trainers.validation.metrics import summarise


@dataclass(frozen=True)
class Outcome:
    """One run of a candidate."""

    replicate: Replicate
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
    def validated_as(self) -> Replicate:
        """The run whose validation it has. Runs that share a rehearsal count once."""
        return Replicate.of_job((self.validation_job or self.last_job).spec)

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
    def experiment(self) -> Experiment:
        return self.recipe.variation.applied_to(self.history.definition.experiment)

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
        """The runs whose last session has been scored. Earlier sessions may be missing."""
        return [outcome for outcome in self._every_run if outcome.has_last_session]

    @property
    def failed(self) -> int:
        return sum(outcome.has_failed for outcome in self._every_run)

    @property
    def is_flattered(self) -> bool:
        """Whether its validation mean may lack the runs that went badly."""
        return not self.row.role and bool(self.failed)

    @cached_property
    def metrics(self) -> dict[str, Estimate]:
        return estimates({outcome.replicate: outcome.metrics for outcome in self.outcomes})

    def mean(self, metric: str) -> float | None:
        """Return a test metric's mean over runs, if it was measured."""
        return _mean(outcome.metrics.get(metric) for outcome in self.outcomes)

    @property
    def drop(self) -> Estimate | None:
        """PD: the first session's accuracy minus the last's."""
        drops = {}
        for outcome in self.outcomes:
            first, last = outcome.metrics.get("acc_s0"), outcome.metrics["acc_last"]
            if first is not None and last is not None:
                drops[outcome.replicate] = first - last
        return estimate(drops) if drops else None

    def metrics_of_session(self, session: int) -> dict[str, Estimate]:
        """Average the metrics of the joint-training jobs for this session."""
        return _estimates_of(outcome.jobs.get(session) for outcome in self._every_run)

    @cached_property
    def validation_metrics(self) -> dict[str, Estimate]:
        """The validation scores that it was chosen by, or else those of its runs."""
        if not self.chosen_by:
            if self._is_confirmed_apart:
                return {}  # they would not compare with the finalists' beside them
            return estimates({o.validated_as: o.validation_metrics or {} for o in self.outcomes})
        if self.chosen_by.cross_fitted:
            study = self.history.definition
            by_seed = {Replicate(seed): value for seed, value in self.chosen_by.by_seed.items()}
            found = estimates({Replicate(study.seed): self.chosen_by.cross_fitted})
            return found | {study.objective: estimate(by_seed)} if by_seed else found
        return _estimates_of(self.chosen_by.jobs)

    @property
    def _is_confirmed_apart(self) -> bool:
        """Whether its test runs validate on the trials' rehearsal, whose luck picked finalists."""
        return self.row.role in get_args(Role) and self.history.has_fresh_rehearsals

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

    def last_jobs(self, split: Split) -> dict[Replicate, JobRow]:
        """Return, by run, the jobs that hold the last session's predictions on this split."""
        if split == "test":
            return {outcome.replicate: outcome.last_job for outcome in self.outcomes}
        of_runs = (o.validation_job for o in self._every_run if not self._is_confirmed_apart)
        jobs = filter(None, [*(self.chosen_by.jobs if self.chosen_by else ()), *of_runs])
        return {Replicate.of_job(j.spec): j for j in jobs if j.result and j.spec["kind"] == "joint"}

    def session_jobs(self, split: Split) -> dict[Replicate, Jobs]:
        """Return, by run and then by session, the jobs that hold predictions on this split."""
        if split == "test":
            return {outcome.replicate: outcome.jobs for outcome in self.outcomes}
        return {
            run: {(job.result or {})["sessions"][-1]["session"]: job}
            for run, job in self.last_jobs(split).items()
        }

    def values(self, split: Split, metric: str) -> dict[Replicate, float]:
        """Return a metric by run."""
        found: dict[Replicate, Json] = {o.replicate: o.metrics for o in self.outcomes}
        if split == "validation":
            found = self._validated_by_run()
        return {run: m[metric] for run, m in found.items() if m.get(metric) is not None}

    def _validated_by_run(self) -> dict[Replicate, Json]:
        found: dict[Replicate, Json]
        if self._is_confirmed_apart or not self.row.runs:  # a head trial has no job for each seed
            by_seed = self.chosen_by.by_seed if self.chosen_by else {}
            objective = self.history.definition.objective
            found = {Replicate(seed): {objective: value} for seed, value in by_seed.items()}
        else:
            found = {o.validated_as: o.validation_metrics or {} for o in self.outcomes}
        jobs = self.last_jobs("validation")
        return found | {run: (job.result or {})["metrics"] for run, job in jobs.items()}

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
            seeds=tuple(dict.fromkeys(outcome.replicate.seed for outcome in self.outcomes)),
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
    def _every_run(self) -> list[Outcome]:
        return list(map(self._outcome, self.row.runs))

    def _outcome(self, run: RecordedRun) -> Outcome:
        jobs = self.history.jobs_of(run)
        by_session = {
            scores["session"]: job
            for job in jobs
            if job.result and job.spec["split"] == "test"
            for scores in job.result["sessions"]
        }
        return Outcome(
            run.replicate,
            self.history.definition.experiment.task_sizes,
            by_session,
            next((job for job in jobs if job.spec["split"] == "validation"), None),
            has_failed=any(job.state == FAIL for job in jobs),
        )


def _estimates_of(jobs: Iterable[JobRow | None]) -> dict[str, Estimate]:
    """Estimate the metrics of those jobs that have finished."""
    return estimates(
        {Replicate.of_job(j.spec): j.result["metrics"] for j in jobs if j and j.result}
    )


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None
