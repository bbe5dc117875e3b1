"""Stored studies as users see them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

from search.analysis.comparison import Contestant, best_on_validation, compare
from search.analysis.history import History
from search.analysis.selection import REPEATS, SEARCH_STAGES
from search.analysis.verdict import Verdict
from search.records import Attempt, Best, State, Trial
from search.reporting.comparison_tables import labels
from spaces.errors import InputError, require_known
from spaces.fscil import PrototypeSettings
from spaces.study import StudyDefinition
from storage.activity import AttemptRow
from storage.database import Database
from storage.schema import TRIAL
from storage.studies import JobRow, Json, StudyRow, list_studies


@dataclass(frozen=True)
class StudyResults:
    name: str
    definition: StudyDefinition
    trials: list[Trial]  # for an `all` search, those of every stage
    ranked: list[Trial]  # the complete ones that compete on validation, best first
    baseline: Trial | None  # a benchmark has none
    verdict: Verdict | None
    is_open: bool
    comparison: list[Contestant]  # of a whole benchmark

    def row(self, label: str | None) -> Contestant:
        """Of a benchmark: the one with this label, or else the best on validation."""
        if not self.comparison:
            raise InputError(f"--row is for a benchmark, and {self.name} is not one.")
        rows = dict(zip(labels(self.comparison), self.comparison, strict=True))
        if label is not None:
            require_known("row", label, rows)
        chosen = best_on_validation(self.comparison) if label is None else rows[label]
        if not (chosen and chosen.outcomes):
            which = "No method" if label is None else f"No seed of {label}"
            raise InputError(f"{which} in {self.name!r} has finished a run yet.")
        return chosen

    def best(self) -> Best:
        validation = self.definition.experiment.validation
        if self.comparison:
            return self._best_contestant()
        if self.verdict:
            winner = self.verdict.winning()
            if not winner.metrics:
                raise InputError(f"The winner, {winner.method}, failed on every test seed.")
            # Without test images of the new classes, validation has the only estimate.
            value = winner.metrics.get(self.definition.objective)
            means = {n: e.mean for n, e in (winner.metrics | self.verdict.over_sessions).items()}
            return Best(
                method=winner.method,
                params=winner.params,
                value=value.mean if value else winner.validation or 0.0,
                metrics=dict(means) if value else {self.definition.objective: winner.validation},
                split="test" if value else "validation",
                validation=validation,
                study=self.name,
                number=None,
                interval=value.interval if value else None,
            )
        if not self.ranked:
            raise InputError(
                f"The study {self.name!r} has no complete trial to rank. See `search trials`."
            )
        top = self.ranked[0]
        return Best(
            method=top.method,
            params=top.params,
            value=top.value or 0.0,
            metrics=top.metrics,
            split=top.split,
            validation=validation,
            study=top.study,
            number=top.number,
            interval=None,
        )

    def _best_contestant(self) -> Best:
        best = self.row(None)
        tested = best.metrics.get(self.definition.objective)
        means: dict[str, float | None] = {name: value.mean for name, value in best.metrics.items()}
        return Best(
            method=best.recipe.method,
            params=best.recipe.to_params(),
            value=tested.mean if tested else best.validation or 0.0,
            metrics=means if tested else {self.definition.objective: best.validation},
            split="test" if tested else "validation",
            validation=self.definition.experiment.validation,
            study=self.name,
            number=None,
            interval=tested.interval if tested else None,
        )


def read_results(db: Database, name: str) -> StudyResults:
    study = require_study(db, name)
    history = History.read(db, study)
    stored = history.root.verdict
    return results_of(history, study, Verdict.from_stored(stored) if stored else None)


def results_of(history: History, study: StudyRow, verdict: Verdict | None) -> StudyResults:
    names = {stage.id: stage.name for stage in history.studies}
    definition = history.definition
    stages = [study.stage] if study.stage else [stage.stage for stage in history.studies]
    competing = {None, *SEARCH_STAGES} if study.stage is None else {study.stage} - {*REPEATS}
    if definition.benchmark:  # its root holds test runs, which never compete
        competing = set(stages) - {None} if study.stage else set()
    scored = [job for job in history.listed(competing & set(stages)) if job.value is not None]
    baseline = None if definition.benchmark else _baseline(history)
    trials = {
        job.id: _trial(job, names[job.study_id], history.attempts.get(job.id, []))
        for job in [*history.listed(stages), *filter(None, [baseline])]
    }
    return StudyResults(
        study.name,
        definition,
        trials=[trials[job.id] for stage in stages for job in history.listed([stage])],
        ranked=[trials[job.id] for job in sorted(scored, key=lambda job: -(job.value or 0))],
        baseline=trials[baseline.id] if baseline else None,
        is_open=history.root.is_open,
        comparison=compare(history) if definition.benchmark and not study.stage else [],
        verdict=verdict if study.stage is None else None,
    )


def _baseline(history: History) -> JobRow | None:
    """Without naming the study's own method, which may be a plugin that is not installed here."""
    study = history.definition
    recipes = (study.space.standard(), study.space.recipe([PrototypeSettings], {}))
    return next(filter(None, (history.find(study.trial_job(recipe)) for recipe in recipes)), None)


def require_study(db: Database, name: str) -> StudyRow:
    studies = {study.name: study for study in all_studies(db)}
    if not studies:
        raise InputError(f"There are no studies in {db}. Check --storage, or run `search start`.")
    require_known("study", name, studies)
    return studies[name]


def job_label(role: str, number: int, spec: Json) -> str:
    """A job's name in logs and progress bars."""
    if spec["kind"] == "weights":
        return "pretrained weights"
    if role == TRIAL:
        return f"trial {number} ({spec['method']})"
    session = spec.get("sessions", spec.get("session"))
    details = [spec["method"], f"{spec['experiment']['epochs']} epochs", f"seed {spec['seed']}"]
    details += [f"session {session}"] * isinstance(session, int)
    kind = f"{spec['split']} run" if spec["kind"] == "joint" else spec["kind"]
    return f"{kind} ({', '.join(details)})"


def all_studies(db: Database) -> list[StudyRow]:
    return list_studies(db) if db.has_tables() else []


def _trial(job: JobRow, study: str, attempts: Sequence[AttemptRow]) -> Trial:
    started, finished = job.started_at, job.finished_at
    recipe, session = job.result or job.spec, job.spec.get("sessions")
    return Trial(
        study=study,
        number=job.number,
        state=cast(State, job.state),
        method=recipe["method"],
        params=recipe["params"],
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
    )
