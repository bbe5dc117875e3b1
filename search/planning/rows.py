"""Record what a study compares, with the ids of its jobs. Reading it then needs no planner."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from search.planning import choices
from search.planning.benchmark_plan import recipe_to_test
from search.records import Role
from search.results.history import History
from search.results.row import Aside, RecordedRun, Row, ablation_label
from spaces.benchmark import BenchmarkDefinition
from spaces.jobs import Job
from spaces.recipe import PAPER, STANDARD, STRONG, Recipe
from spaces.runs import Replicate, Run
from spaces.stage import SEARCHING, Purpose
from spaces.stored_recipe import StoredRecipe
from spaces.study import SearchDefinition
from storage.creation import write_rows
from storage.database import Database
from storage.new_job import job_key
from storage.schema import FAIL

# The label of each row of a search, and the stages whose trials went into choosing it.
SEARCHED: dict[Role, tuple[str, Sequence[Purpose]]] = {
    "best-without-head": ("best of the paper's space", SEARCHING),
    "best-with-head": ("best with a head", (*SEARCHING, Purpose.EXTENDED, Purpose.HEADS)),
    "best-extended": ("best extended", [Purpose.EXTENDED]),
}
GIVEN: dict[Role, tuple[str, Sequence[Purpose]]] = {
    "standard": (STANDARD, []),
    "tuned-standard": (f"{STANDARD}, tuned", [Purpose.CONTROL]),
    "paper": (PAPER, []),
    "matched-standard": (f"{STANDARD}, matched", []),
    "matched-paper": (f"{PAPER}, matched", []),
    "no-search": (f"{STRONG}, no search", []),
}


def record_rows(db: Database, history: History) -> History:
    """Bring an open study's rows up to date with its jobs."""
    if history.root.sealed or not history.root.is_open:
        return history
    recorder = _Recorder(history)
    rows = recorder.baselines()
    rows += recorder.compared(replace(history, rows=rows))  # a choice may depend on the references
    if rows != history.rows:
        write_rows(db, history.root, [row.model_dump(mode="json") for row in rows], history.jobs)
    return replace(history, rows=rows)


class _Recorder:
    def __init__(self, history: History) -> None:
        self.study = history.definition
        self.recorded = {(row.role, row.label, row.epochs): row for row in history.rows}
        # Of equal jobs the first counts, unless it failed and was retried. A later one only
        # restores a dropped model.
        in_order = sorted(history.jobs, key=lambda job: job.state == FAIL)
        self.ids = {job.key: job.id for job in reversed(in_order)}

    def baselines(self) -> list[Row]:
        study, rows = self.study, []
        if isinstance(study, SearchDefinition):
            job = study.trial_job(study.baseline())
            rows.append(self._aside("baseline", [job]))
        if references := study.references():
            rows.append(self._aside("reference", references))
        return rows

    def compared(self, history: History) -> list[Row]:
        if isinstance(self.study, BenchmarkDefinition):
            return self._of_benchmark(history, self.study)
        is_tested = any(map(history.has, history.stages(Purpose.TEST)))
        if is_tested and isinstance(self.study, SearchDefinition):
            return self._of_search(history, self.study)
        return []

    def _of_benchmark(self, history: History, benchmark: BenchmarkDefinition) -> list[Row]:
        rows = []
        for method in benchmark.methods:
            tuning = [s for s in history.stages(Purpose.TUNING) if s.label == method.label]
            recipe, runs = recipe_to_test(history, method), benchmark.runs_of(method)
            trials = method.trials or history.count_settings(tuning)
            for epochs in {run.experiment.epochs for run in runs}:
                at_budget = [run for run in runs if run.experiment.epochs == epochs]
                rows.append(self._tested(None, method.label, recipe, at_budget, trials))
                rows += self._ladder(benchmark.ladder_to(method, recipe), at_budget)
        return sorted(rows, key=lambda row: row.epochs)

    def _of_search(self, history: History, study: SearchDefinition) -> list[Row]:
        """List the winner first."""
        chosen, rows = choices.contenders(history), []
        if not chosen:
            return []
        for role, (label, tuned_by) in (SEARCHED | GIVEN).items():
            if recipe := chosen.by_role.get(role):
                if role == chosen.winning_role:
                    label = f"winner: {recipe.method}"
                elif role in SEARCHED:
                    label = f"{label}: {recipe.method}"
                trials = history.count_settings(history.stages(*tuned_by))
                rows.append(self._tested(role, label, recipe, study.test_runs, trials))
        rows.sort(key=lambda row: not row.label.startswith("winner"))
        for step in chosen.ablation(study.space):
            label = ablation_label(step.method, step.to_params())
            rows.append(self._tested("ablation", label, step, study.test_runs))
        return rows + self._ladder(study.ladder_up_to(chosen.winner), study.test_runs)

    def _ladder(self, steps: Mapping[str, Recipe], runs: Sequence[Run]) -> list[Row]:
        return [self._tested("ladder", change, step, runs) for change, step in steps.items()]

    def _tested(
        self,
        role: Role | Aside | None,
        label: str,
        recipe: Recipe,
        runs: Sequence[Run],
        trials: int = 0,
    ) -> Row:
        jobs = {run.replicate: run.scoring_jobs(recipe, self.study.objective) for run in runs}
        return self._row(role, label, recipe, jobs, trials)

    def _aside(self, role: Aside, jobs: Sequence[Job]) -> Row:
        first = jobs[0]
        return self._row(role, first.method, first.recipe(), {Replicate(first.seed): jobs})

    def _row(
        self,
        role: Role | Aside | None,
        label: str,
        recipe: Recipe,
        jobs_by_run: Mapping[Replicate, Sequence[Job]],
        trials: int = 0,
    ) -> Row:
        row = Row(
            label=label,
            role=role,
            recipe=StoredRecipe.of(recipe),
            uses_old_data=not recipe.part("fscil"),
            trials=trials,
            epochs=next(iter(jobs_by_run.values()))[0].experiment.epochs,
            runs=tuple(
                RecordedRun(replicate=replicate, job_ids=self._ids_of(jobs))
                for replicate, jobs in jobs_by_run.items()
            ),
        )
        # After a change of defaults, the jobs that a row was recorded with are planned no more.
        recorded = self.recorded.get((role, label, row.epochs), row)
        return recorded if len(recorded.job_ids) > len(row.job_ids) else row

    def _ids_of(self, jobs: Iterable[Job]) -> tuple[int, ...]:
        keys = (job_key(job.model_dump(mode="json")) for job in jobs)
        return tuple(self.ids[key] for key in keys if key in self.ids)
