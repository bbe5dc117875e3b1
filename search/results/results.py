"""A stored study as users see it: its trials, its baseline and its best result."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import cast

from search.records import Attempt, Best, Estimate, State, Trial, Verdict
from search.results import selection
from search.results.candidate import Candidate
from search.results.comparison import Comparison, best_on_validation, compare
from search.results.fit import FitTrial, final_choice
from search.results.history import History, read_history
from search.results.studies import require_study
from search.results.verdict import parse_verdict
from spaces.benchmark import BenchmarkDefinition
from spaces.errors import InputError, require_known
from spaces.fit import FitDefinition
from spaces.stage import Purpose, Stage
from spaces.stored_recipe import StoredRecipe
from spaces.study import StudyDefinition
from spaces.variation import Variation
from storage.activity import AttemptRow
from storage.database import Database
from storage.reuse import REUSED_FROM
from storage.schema import SUPPORT
from storage.studies import JobRow, StudyRow
from trainers.runtime.results import HeadScore


@dataclass(frozen=True)
class StudyResults:
    db: Database
    history: History
    study: StudyRow  # the whole search, or one of its stages
    verdict: Verdict | None  # of the whole search

    @property
    def name(self) -> str:
        return self.study.name

    @property
    def definition(self) -> StudyDefinition:
        return self.history.definition

    @property
    def is_open(self) -> bool:
        return self.history.root.is_open

    @property
    def is_benchmark(self) -> bool:
        """Whether it is a whole benchmark, and not one of its tuning stages."""
        return isinstance(self.definition, BenchmarkDefinition) and not self.study.stage

    @property
    def is_fit(self) -> bool:
        return isinstance(self.definition, FitDefinition)

    @property
    def stages(self) -> list[Stage]:
        return [stage for stage in self.history.plan if self.study.stage in (None, stage.name)]

    @cached_property
    def comparison(self) -> Comparison:
        """A stage has no rows: they are those of the whole search."""
        return Comparison(self.db, []) if self.study.stage else compare(self.db, self.history)

    @cached_property
    def jobs(self) -> list[JobRow]:
        """Its trials and repeats. A whole search lists them stage by stage."""
        studies = [self.study] if self.study.stage else self.history.studies
        places = {study.id: place for place, study in enumerate(studies)}
        jobs = (job for job in self.history.jobs if job.study_id in places and job.role != SUPPORT)
        return sorted(jobs, key=lambda job: places[job.study_id])

    @cached_property
    def trials(self) -> list[Trial]:
        return self.trials_of(self.jobs)

    @cached_property
    def scored(self) -> list[selection.Scored]:
        """The complete trials that compete on validation, best first."""
        stages = (s for s in self.stages if (s.has_trials if self.study.stage else s.competes))
        return selection.ranked(self.history, self.history.listed(stages))

    @cached_property
    def ranked(self) -> list[Trial]:
        return self.trials_of([scored.jobs[0] for scored in self.scored])

    @cached_property
    def baseline(self) -> Trial | None:
        """Return what the trials are compared with, unless they have other rehearsals."""
        is_later = all(s.purpose in (Purpose.CONFIRMATION, Purpose.HEADS) for s in self.stages)
        if is_later and self.history.has_fresh_rehearsals:
            return None
        return next(iter(self.trials_of(self.history.jobs_in_role("baseline"))), None)

    def trials_of(self, jobs: Sequence[JobRow]) -> list[Trial]:
        names, attempts = {s.id: s.name for s in self.history.studies}, self.history.attempts
        study = self.definition
        return [as_trial(j, names[j.study_id], attempts.get(j.id, []), study) for j in jobs]

    def row(self, label: str | None) -> Candidate:
        """Return the benchmark's row with this label, or else its best row on validation."""
        if not self.is_benchmark:
            raise InputError(f"--row is for a benchmark, and {self.name} is not one.")
        rows = {row.name: row for row in self.comparison.candidates}
        if label is not None:
            require_known("row", label, rows)
        chosen = best_on_validation(rows.values()) if label is None else rows[label]
        if not (chosen and chosen.outcomes):
            which = "No method" if label is None else f"No seed of {label}"
            raise InputError(f"{which} in {self.name!r} has finished a run yet.")
        return chosen

    def best_recipe(self, label: str | None) -> tuple[StoredRecipe, list[JobRow]]:
        """Return the recipe to save, and each seed's job that gave it its last score."""
        if self.is_benchmark or label is not None:
            row = self.row(label)
        else:
            self.best()  # which explains why there is none
            if not self.verdict:
                return self.scored[0].recipe, list(self.scored[0].jobs)
            row = self.comparison.candidates[0]
        return row.recipe, [outcome.last_job for outcome in row.outcomes]

    def chosen_by_fit(self) -> FitTrial:
        chosen = final_choice(self.history)
        if not chosen:
            raise InputError(f"The study {self.name!r} has no complete trial. See `search trials`.")
        return chosen

    def best(self) -> Best:
        best = self._best_in_study_experiment()
        changes = Variation.from_params(best.params).changes_to(self.definition.experiment)
        return replace(best, experiment=best.experiment | changes)

    def _best_in_study_experiment(self) -> Best:
        listing, experiment = self.definition.listing, self.definition.experiment
        listed = listing.experiment(experiment) | self.definition.conditions({})
        best = partial(
            Best,
            validation=experiment.validation,
            study=self.name,
            number=None,
            interval=None,
            baseline=self.baseline,
            verdict=self.verdict,
            experiment=listed,
            warnings=tuple(self.warnings()),
        )
        if self.is_benchmark:
            row = self.row(None).as_row()
            rows = tuple(candidate.as_row() for candidate in self.comparison.candidates)
            best = partial(best, method=row.method, params=row.params, benchmark=rows)
            if not self.history.root.sealed:  # whose JSON stays as its release wrote it
                best = partial(best, experiment=listed | {"epochs": row.epochs})
            return self._tested(best, row.metrics, row.validation)
        if self.verdict:
            winner = self.verdict.winning()
            if not winner.metrics:
                raise InputError(f"The winner, {winner.method}, failed on every test seed.")
            best = partial(best, method=winner.method, params=winner.params)
            return self._tested(
                best, winner.metrics | self.verdict.over_sessions, winner.validation
            )
        if self.is_fit:
            chosen = self.chosen_by_fit()
            (top,), expected = self.trials_of([chosen.row]), chosen.overall
            metrics = top.metrics | chosen.expectation.metrics()
            top = replace(top, value=metrics["balanced_acc"], metrics=metrics)
            interval = (expected.low, expected.high) if expected else None
            best = partial(
                best, experiment=listing.experiment(chosen.experiment), interval=interval
            )
        elif self.ranked:
            top = self.ranked[0]
        elif self.study.stage and not any(stage.has_trials for stage in self.stages):
            raise InputError(
                f"The stage {self.name!r} only repeats recipes, and ranks none. See `search best "
                f"{self.history.root.name}`."
            )
        else:
            raise InputError(
                f"The study {self.name!r} has no complete trial to rank. See `search trials`."
            )
        fields = ("method", "params", "value", "metrics", "split", "study", "number")
        return best(**{name: getattr(top, name) for name in fields})

    def warnings(self) -> list[str]:
        """Warn if the best result does not keep --max-base-drop."""
        best: Candidate | selection.Scored | None = next(iter(self.scored), None)
        if self.is_benchmark or self.verdict:
            rows = self.comparison.candidates
            best = best_on_validation(rows) if self.is_benchmark else next(iter(rows), None)
        return self.warnings_of(best) if best else []

    def warnings_of(self, best: Candidate | selection.Scored) -> list[str]:
        if best.keeps_limit:
            return []
        return [
            "Warning: none is shown to keep its base accuracy within "
            f"{self.definition.max_base_drop:g} points on validation. "
            "This is the best without that limit."
        ]

    def _tested(
        self, best: partial[Best], metrics: dict[str, Estimate], validation: float | None
    ) -> Best:
        objective = self.definition.objective
        if objective not in metrics:  # the new classes have no test images
            return best(
                value=validation or 0.0, metrics={objective: validation}, split="validation"
            )
        means = {name: estimate.mean for name, estimate in metrics.items()}
        interval = metrics[objective].interval
        return best(value=means[objective], metrics=means, split="test", interval=interval)


def read_results(db: Database, name: str) -> StudyResults:
    study = require_study(db, name)
    history = read_history(db, study)
    stored = None if study.stage else history.root.verdict
    return StudyResults(db, history, study, parse_verdict(stored) if stored else None)


def as_trial(
    job: JobRow, study: str, attempts: Sequence[AttemptRow], definition: StudyDefinition
) -> Trial:
    started, finished = job.started_at, job.finished_at
    recipe, session = job.result or job.spec, job.spec.get("sessions")
    variation = definition.variation_in(job.spec)
    return Trial(
        study=study,
        number=job.number,
        state=cast(State, job.state),
        method=recipe["method"],
        params=definition.listing.params(recipe["params"]) | variation.to_params(),
        value=job.value,
        metrics=job.result["metrics"] if job.result else {},
        split=job.spec["split"],
        validation=job.spec["experiment"]["validation"],
        seed=job.spec.get("seed"),
        session=session if isinstance(session, int) else None,
        attempts=job.attempt,
        seconds=round(finished - started, 3) if started and finished else None,
        worker=job.worker,
        error=job.error,
        retry_of=job.retry_of,
        history=tuple(
            Attempt(
                worker=attempt.worker,
                from_epoch=attempt.from_epoch,
                seconds=round(attempt.seen_at - attempt.started_at, 3),
                ending=attempt.ending,
                reason=attempt.reason,
            )
            for attempt in attempts
        ),
        reused_from=job.result.get(REUSED_FROM) if job.result else None,
        heads=tuple(HeadScore(**head) for head in (job.result or {}).get("heads", [])),
    )
