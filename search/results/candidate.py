"""One row of a comparison: a recipe in a whole experiment, with what its seeds have scored."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

from search.records import BenchmarkRow, Estimate, Role
from search.results.history import History
from search.results.intervals import Jobs, estimates
from spaces.experiment import Split
from spaces.jobs import Job
from spaces.recipe import Recipe
from spaces.runs import Run
from storage.schema import FAIL
from storage.studies import JobRow, Json
from trainers.runtime.results import SessionScores
from trainers.validation.metrics import summarise


@dataclass(frozen=True)
class Outcome:
    """One seed of a candidate."""

    run: Run
    jobs: dict[int, JobRow]  # the complete test jobs, by session
    validation_job: JobRow | None  # where validation is a job of its own
    has_failed: bool
    is_left_out: bool  # some of it was scored on another test set

    @property
    def last_job(self) -> JobRow:
        return self.jobs[max(self.jobs)]

    @property
    def last(self) -> Json:
        return self.last_job.result or {}

    @property
    def has_last_session(self) -> bool:
        return len(self.run.experiment.task_sizes) - 1 in self.jobs

    @property
    def is_whole(self) -> bool:
        return len(self.jobs) == len(self.run.experiment.task_sizes)

    @cached_property
    def metrics(self) -> dict[str, float | None]:
        scores = [
            SessionScores(**next(s for s in (job.result or {})["sessions"] if s["session"] == n))
            for n, job in sorted(self.jobs.items())
        ]
        return summarise(scores, self.run.experiment.task_sizes)

    @property
    def validation_metrics(self) -> Json | None:
        if self.validation_job:
            return (self.validation_job.result or {}).get("metrics")
        return self.last.get("validation_metrics")

    @property
    def train_seconds(self) -> float:
        distinct = {job.id: job.result or {} for job in self.jobs.values()}
        return float(sum(result.get("train_seconds", 0) for result in distinct.values()))


@dataclass(frozen=True, eq=False)
class Candidate:
    history: History
    label: str
    recipe: Recipe
    runs: Sequence[Run]  # on the test set
    trials: int = 0  # that went into choosing it
    role: Role | None = None  # in a search
    # The validation jobs by which a search chose it. A benchmark chooses by the runs themselves.
    chosen_by: Sequence[JobRow] | None = None
    cross_fitted: Json | None = None  # its validation metrics, where those jobs' would flatter it

    @property
    def epochs(self) -> int:
        return self.runs[0].experiment.epochs

    @property
    def uses_old_data(self) -> bool:
        return self.recipe.part("fscil") is None

    @cached_property
    def outcomes(self) -> list[Outcome]:
        """The seeds whose last session has been scored. Earlier sessions may be missing."""
        return [outcome for outcome in self._every_seed if outcome.has_last_session]

    @property
    def failed(self) -> int:
        return sum(outcome.has_failed for outcome in self._every_seed)

    @property
    def left_out(self) -> int:
        return sum(outcome.is_left_out for outcome in self._every_seed)

    @property
    def is_flattered(self) -> bool:
        """Whether its validation mean may lack the seeds that went badly."""
        return self.chosen_by is None and bool(self.failed)

    @cached_property
    def metrics(self) -> dict[str, Estimate]:
        return estimates([outcome.metrics for outcome in self.outcomes])

    def metrics_of_session(self, session: int) -> dict[str, Estimate]:
        """Average the metrics of the joint-training jobs for this session."""
        jobs = (outcome.jobs.get(session) for outcome in self._every_seed)
        return estimates([job.result["metrics"] for job in jobs if job and job.result])

    @cached_property
    def validation_metrics(self) -> dict[str, Estimate]:
        """The validation scores that it was chosen by, or else those of its runs."""
        if self.cross_fitted:
            return estimates([self.cross_fitted])
        if self.chosen_by:
            return estimates([job.result["metrics"] for job in self.chosen_by if job.result])
        return estimates([own.validation_metrics or {} for own in self.outcomes])

    @property
    def keeps_limit(self) -> bool:
        own = [outcome.validation_job or outcome.last_job for outcome in self.outcomes]
        return self.history.keeps_limit(self.chosen_by or own)

    @property
    def validation(self) -> float | None:
        """The validation objective. None if it had no part in the choice."""
        took_part = self.chosen_by is None or self.chosen_by
        found = self.validation_metrics.get(self.history.definition.objective)
        return found.mean if found and took_part else None

    def last_jobs(self, split: Split) -> dict[int, JobRow]:
        """Return, by seed, the jobs that hold the last session's predictions on this split."""
        if split == "test":
            return {outcome.run.seed: outcome.last_job for outcome in self.outcomes}
        own = (outcome.validation_job for outcome in self._every_seed)
        jobs = [*(self.chosen_by or ()), *own]
        return {j.spec["seed"]: j for j in jobs if j and j.result and j.spec["kind"] == "joint"}

    def session_jobs(self, split: Split) -> dict[int, Jobs]:
        """Return, by seed and then by session, the jobs that hold predictions on this split."""
        if split == "test":
            return {outcome.run.seed: outcome.jobs for outcome in self.outcomes}
        return {
            seed: {(job.result or {})["sessions"][-1]["session"]: job}
            for seed, job in self.last_jobs(split).items()
        }

    def values(self, split: Split, metric: str | None = None) -> dict[int, float]:
        """Return a metric by seed, by default the objective."""
        name = metric or self.history.definition.objective
        if split == "test":
            values = {o.run.seed: o.metrics.get(name) for o in self.outcomes}
        else:
            found = {o.run.seed: o.validation_metrics or {} for o in self.outcomes}
            found |= {s: (j.result or {})["metrics"] for s, j in self.last_jobs(split).items()}
            values = {seed: metrics.get(name) for seed, metrics in found.items()}
        return {seed: value for seed, value in values.items() if value is not None}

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
            params=self.recipe.to_params(),
            epochs=self.epochs,
            trials=self.trials,
            seeds=tuple(outcome.run.seed for outcome in self.outcomes),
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
        return [self._outcome(run) for run in self.runs]

    def _outcome(self, run: Run) -> Outcome:
        def stored(job: Job | None) -> JobRow | None:
            return self.history.find(job.model_dump(mode="json")) if job else None

        objective, elsewhere = self.history.definition.objective, self.history.on_another_test_set
        rows = list(filter(None, map(stored, run.test_jobs(self.recipe, objective))))
        validation_job = stored(run.validation_job(self.recipe, objective))
        jobs = {
            scores["session"]: row
            for row in rows
            if row.result and row.id not in elsewhere
            for scores in row.result["sessions"]
        }
        return Outcome(
            run,
            jobs,
            validation_job,
            has_failed=any(row and row.state == FAIL for row in [*rows, validation_job]),
            is_left_out=any(row.id in elsewhere for row in rows),
        )


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None
