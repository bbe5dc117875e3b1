"""Methods side by side on the test set, from a benchmark's jobs or an `all` search's."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean

from search.analysis import selection
from search.analysis.history import History
from search.analysis.verdict import Estimate
from search.planning.tuning import chosen_recipe, tuning_stage
from spaces.benchmark import Run, test_jobs, validation_job
from spaces.jobs import Job
from spaces.recipe import Recipe
from storage.schema import FAIL
from storage.studies import JobRow, Json
from trainers.results import SessionScores


@dataclass(frozen=True)
class Outcome:
    """One seed of a method. Its last session has been scored; earlier ones may not have."""

    run: Run
    jobs: dict[int, JobRow]  # by session
    validation: float | None

    @property
    def last_job(self) -> JobRow:
        return self.jobs[max(self.jobs)]

    @property
    def last(self) -> Json:
        return self.last_job.result or {}

    @property
    def is_whole(self) -> bool:
        return len(self.jobs) == len(self.run.experiment.task_sizes)

    @cached_property
    def metrics(self) -> dict[str, float | None]:
        from trainers.evaluation.metrics import (
            summarise,  # numpy, which `search status` does without
        )

        scores = [
            SessionScores(**next(s for s in (job.result or {})["sessions"] if s["session"] == n))
            for n, job in sorted(self.jobs.items())
        ]
        return summarise(scores, self.run.experiment.task_sizes)

    @property
    def train_seconds(self) -> float:
        distinct = {job.id: job.result or {} for job in self.jobs.values()}
        return float(sum(result.get("train_seconds", 0) for result in distinct.values()))


@dataclass(frozen=True)
class Contestant:
    label: str
    recipe: Recipe
    epochs: int
    trials: int  # that tuned it
    outcomes: list[Outcome]
    seeds: int  # asked for
    failed: int
    is_flattered: bool  # its validation mean may lack the seeds that went badly
    left_out: int  # seeds that were scored on another test set
    validation_jobs: dict[int, JobRow]  # by seed, where complete jobs of their own validated it

    @property
    def uses_old_data(self) -> bool:
        return self.recipe.part("fscil") is None

    @cached_property
    def metrics(self) -> dict[str, Estimate]:
        return estimates([outcome.metrics for outcome in self.outcomes])

    @cached_property
    def validation_by_seed(self) -> dict[int, Json]:
        """Metrics, from validation jobs or from test jobs that validate too."""
        own = {
            outcome.run.seed: outcome.last.get("validation_metrics") for outcome in self.outcomes
        }
        own |= {seed: (job.result or {})["metrics"] for seed, job in self.validation_jobs.items()}
        return {seed: metrics for seed, metrics in own.items() if metrics}

    @cached_property
    def validation_metrics(self) -> dict[str, Estimate]:
        seeds = self.validation_jobs or self.validation_by_seed  # those that it was picked on
        return estimates([self.validation_by_seed[seed] for seed in seeds])

    @property
    def validation(self) -> float | None:
        return _mean([outcome.validation for outcome in self.outcomes])

    @property
    def train_seconds(self) -> float | None:
        """Of all its sessions."""
        return _mean([outcome.train_seconds for outcome in self.outcomes if outcome.is_whole])

    def cost(self, name: str) -> float | None:
        return _mean([outcome.last.get(name) for outcome in self.outcomes])

    def to_json(self) -> Json:
        return {
            "label": self.label,
            "method": self.recipe.method,
            "params": self.recipe.to_params(),
            "epochs": self.epochs,
            "trials": self.trials,
            "seeds": [outcome.run.seed for outcome in self.outcomes],
            "failed": self.failed,
            "metrics": {name: value.model_dump() for name, value in self.metrics.items()},
            "validation": self.validation,
            "train_seconds": self.train_seconds,
            **{name: self.cost(name) for name in ("update_seconds", "flops", "parameters")},
            "protocol": self.outcomes[0].last.get("protocol") if self.outcomes else None,
        }


def compare(history: History) -> list[Contestant]:
    """Empty for a study that scores nothing on the test set."""
    study, found = history.definition, []
    if benchmark := study.benchmark:
        for epochs in benchmark.budgets():
            for entry in benchmark.entries:
                if runs := [r for r in benchmark.runs_of(entry) if r.experiment.epochs == epochs]:
                    trials = entry.trials or history.count_settings([tuning_stage(entry)])
                    recipe = chosen_recipe(history, entry)
                    found.append(contestant(history, entry.label, recipe, trials, runs))
    elif history.has_stage("test") and (chosen := selection.select(history)):
        found = _of_a_search(history, chosen)
    return found


def _of_a_search(history: History, chosen: selection.Selection) -> list[Contestant]:
    """Each with the validation mean that the search went by, so that it has the same winner."""
    validation = {scored.recipe: scored.value for scored in selection.confirmed(history)}
    validation |= {chosen.with_head.recipe: chosen.with_head.value} if chosen.with_head else {}
    searched = selection.count_trials(history, [*selection.SEARCH_STAGES, "head"])
    rivals = {
        f"winner: {chosen.winner.method}": (chosen.winner, searched),
        "joint": (chosen.standard, 0),
        "joint, tuned": (chosen.tuned_standard, selection.count_trials(history, ["control"])),
        "joint-paper": (chosen.paper, 0),
    }
    found = []
    for label, (recipe, trials) in rivals.items():
        row = contestant(history, label, recipe, trials, _search_runs(history))
        outcomes = [replace(own, validation=validation.get(recipe)) for own in row.outcomes]
        confirmations = _complete(history, history.definition.confirmation_jobs(recipe))
        found.append(
            replace(row, outcomes=outcomes, validation_jobs=confirmations, is_flattered=False)
        )
    return found


def _search_runs(history: History) -> list[Run]:
    study = history.definition
    return [Run(experiment=study.experiment, seed=seed) for seed in study.test_seeds]


def contestant(
    history: History, label: str, recipe: Recipe, trials: int, runs: Sequence[Run]
) -> Contestant:
    objective, outcomes, failed, left_out = history.definition.objective, [], 0, 0
    for run in runs:
        rows = [row for job in test_jobs(recipe, run, objective) if (row := history.find(job))]
        asked = validation_job(recipe, run, objective)
        apart = history.find(asked) if asked else None
        failed += any(row and row.state == FAIL for row in [*rows, apart])
        left_out += any(row.id in history.on_another_test_set for row in rows)
        jobs = {
            scores["session"]: row
            for row in rows
            if row.result and row.id not in history.on_another_test_set
            for scores in row.result["sessions"]
        }
        if last := jobs.get(len(run.experiment.task_sizes) - 1):
            own = ((last.result or {}).get("validation_metrics") or {}).get(objective)
            outcomes.append(Outcome(run, jobs, apart.value if apart else own))
    return Contestant(
        label,
        recipe,
        runs[0].experiment.epochs,
        trials,
        outcomes,
        seeds=len(runs),
        failed=failed,
        is_flattered=bool(failed),
        left_out=left_out,
        validation_jobs=_complete(history, (validation_job(recipe, r, objective) for r in runs)),
    )


def best_on_validation(contestants: Sequence[Contestant]) -> Contestant | None:
    validated = [c for c in contestants if c.validation is not None]
    return max(validated, key=lambda c: (not c.is_flattered, c.validation or 0), default=None)


def _complete(history: History, jobs: Iterable[Job | None]) -> dict[int, JobRow]:
    return {job.seed: row for job in jobs if job and (row := history.find(job)) and row.result}


def estimates(runs: Sequence[Mapping[str, float | None]]) -> dict[str, Estimate]:
    from search.analysis.intervals import estimate  # numpy, which `search status` does without

    names = dict.fromkeys(name for run in runs for name in run)
    found = {name: _known([run.get(name) for run in runs]) for name in names}
    return {name: estimate(values) for name, values in found.items() if values}


def _known(values: Sequence[float | None]) -> list[float]:
    return [value for value in values if value is not None]


def _mean(values: Sequence[float | None]) -> float | None:
    return fmean(known) if (known := _known(values)) else None
