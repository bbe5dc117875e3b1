"""Everything stored that a report draws on."""

import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from search.records import Trial, Verdict
from search.render import commands
from search.render.content import Missing
from search.render.naming import find_rows, shown_rows
from search.results.candidate import Candidate, Outcome
from search.results.comparison import Comparison, best_on_validation
from search.results.history import History
from search.results.results import StudyResults, read_results
from spaces.benchmark import WINNER_OF, BenchmarkDefinition
from spaces.errors import InputError
from spaces.experiment import Experiment
from spaces.recipe import FULL_DATA, PAPER, STANDARD, Recipe
from spaces.stage import SEARCHING, Purpose, Stage
from spaces.study import StudyDefinition
from storage.database import Database
from storage.studies import find_study, needed_ids, read_artifact, read_predictions
from trainers.data.dataset import Indices
from trainers.run.start import FINE_TUNING_EPOCHS


@dataclass(frozen=True)
class ReportData:
    db: Database
    name: str
    companions: Sequence[str]  # other studies whose trials and ablation belong in the report
    labels: Mapping[str, str] = field(default_factory=dict)  # the user's, in their order
    headline: str | None = None  # the row that the user wants tested

    @cached_property
    def results(self) -> StudyResults:
        return read_results(self.db, self.name)

    @cached_property
    def studies(self) -> list[StudyResults]:
        """This study, those named beside it, and those whose winners it has as rows."""
        methods = self.study.methods if isinstance(self.study, BenchmarkDefinition) else []
        winners = (method.label.removeprefix(WINNER_OF) for method in methods if method.trials)
        names = [*self.companions, *(name for name in winners if find_study(self.db, name))]
        others = [read_results(self.db, name) for name in dict.fromkeys(names)]
        if others and any(study.is_fit for study in [self.results, *others]):
            raise InputError("A fit has a report of its own, so it cannot go --with another study.")
        return [self.results, *others]

    @property
    def history(self) -> History:
        return self.results.history

    @property
    def is_benchmark(self) -> bool:
        return isinstance(self.study, BenchmarkDefinition)

    @property
    def study(self) -> StudyDefinition:
        return self.results.definition

    @property
    def experiment(self) -> Experiment:
        return self.study.experiment

    @property
    def comparison(self) -> Comparison:
        return self.results.comparison

    @property
    def verdict(self) -> Verdict:
        assert self.results.verdict is not None
        return self.results.verdict

    @cached_property
    def labelled(self) -> dict[str, Candidate]:
        """Every candidate by its label in the report, in the report's order."""
        return shown_rows(self.comparison, self.labels)

    @cached_property
    def rows(self) -> dict[str, Candidate]:
        """The candidates that have a test result, by label."""
        return {label: row for label, row in self.labelled.items() if row.outcomes}

    def tested(self) -> dict[str, Candidate]:
        if not self.rows:
            has_winner = not (self.is_benchmark or self.results.is_open)
            own = [WINNER_OF + self.name] if has_winner else []
            raise self.lacking(
                "It needs runs that are scored on the test set.", [STANDARD, "prototype", *own]
            )
        return self.rows

    @property
    def tests_new_classes(self) -> bool:
        """Not where they have no images beyond their shots."""
        return any("inc_acc" in row.metrics for row in self.rows.values())

    def label(self, row: Candidate) -> str:
        return next(label for label, own in self.labelled.items() if own is row)

    def best_of(self, wanted: Callable[[Candidate], object]) -> Candidate | None:
        """Pick on validation. A tie goes by the study's order, and never by the user's."""
        return best_on_validation(r for r in self.comparison.candidates if r.outcomes and wanted(r))

    def best(self, with_old_data: bool) -> Candidate | None:
        return self.best_of(lambda row: row.uses_old_data == with_old_data)

    @cached_property
    def headline_row(self) -> Candidate | None:
        """The row that the user named. Of several budgets, it is the best on validation."""
        if self.headline is None:
            return None
        own = self.labelled.get(self.headline)
        rows = [own] if own else find_rows(self.comparison, self.headline)
        if not (tested := [row for row in rows if row.outcomes]):
            raise InputError(f"--headline {self.headline}: no seed of it has finished a run yet.")
        return best_on_validation(tested) or tested[-1]

    def named(self, method: str, beside: Candidate | None = None) -> Candidate | None:
        """Find a method's row at the budget of `beside`, or else at its largest budget."""
        own = [row for row in self.rows.values() if row.label == method]
        wanted = beside.epochs if beside else None
        return max(own, key=lambda row: (row.epochs == wanted, row.epochs), default=None)

    def recipe(self) -> Candidate | None:
        """Return the best joint recipe that does something about the imbalance."""
        return self.best_of(lambda row: row.uses_old_data and row.recipe.techniques)

    def showcase(self) -> list[Candidate]:
        """Return the rows that the paper's figures compare, and the best FSCIL method."""
        self.tested()
        recipe = self.recipe()
        rows = [
            self.named(FULL_DATA, recipe),
            self.named(STANDARD, recipe),
            recipe,
            self.best(False),
        ]
        return [row for row in rows if row] or list(self.rows.values())[:1]

    def trials(self) -> tuple[StudyResults, list[Trial]]:
        """Return the sampled trainings of the first study with any. A benchmark's come last."""
        for study in sorted(
            self.studies, key=lambda s: isinstance(s.definition, BenchmarkDefinition)
        ):
            done = [job for job in study.history.listed(_sampling(study)) if job.value is not None]
            if done:
                return study, study.trials_of(done)
        raise self.lacking_search("It needs complete trials.")

    def predictions(self, outcome: Outcome) -> tuple[Indices, Indices]:
        """Read the labels and the predictions after the last session."""
        stored = read_predictions(self.db, outcome.last_job)
        return np.array(stored["labels"]), np.array(stored["predictions"])

    def confusion(self, row: Candidate) -> NDArray[np.int64]:
        """Count [true, predicted] over all seeds. Classes after the last tested one have no row."""
        counts = np.zeros((sum(self.experiment.task_sizes),) * 2, np.int64)
        for outcome in row.outcomes:
            np.add.at(counts, self.predictions(outcome), 1)
        return counts[: np.flatnonzero(counts.any(axis=1))[-1] + 1]

    def features(
        self, outcome: Outcome, session: int
    ) -> tuple[NDArray[np.float64], Indices] | None:
        """Read the features that this session's model gave test images, and their labels."""
        if not (job := outcome.jobs.get(session)):
            return None
        # A job that only fits a head has the features of the model that it needed.
        for job_id in [job.id, *needed_ids(self.db, job.id)[:1]]:
            blob = read_artifact(self.db, job_id)
            tensors = safetensors.numpy.load(blob) if blob else {}
            if "features" in tensors:
                return tensors["features"].astype(np.float64), tensors["feature_labels"]
        return None

    @cached_property
    def class_names(self) -> list[str]:
        named = (row.outcomes[0].last.get("class_names") for row in self.rows.values())
        return next(
            filter(None, named), [f"class {n}" for n in range(sum(self.experiment.task_sizes))]
        )

    def lacking(
        self, reason: str, methods: Sequence[str] = (FULL_DATA, STANDARD, PAPER)
    ) -> Missing:
        """Say what is missing, with a command that adds to this benchmark or starts one."""
        name, budgets = self.history.root.name, [self.training_budget]
        if PAPER in methods and Recipe.parse(PAPER, {}).obstacle(self.experiment):
            return Missing(f"{reason} A frozen backbone has none: its features never change.")
        return Missing(reason, commands.benchmark_command(name, self.study, methods, budgets))

    def lacking_search(self, reason: str) -> Missing:
        name = f"{self.history.root.name}-{'extended' if self.experiment.is_frozen else 'all'}"
        start = commands.search_command(name, self.study, self.training_budget)
        again = shlex.join(["search", "report", self.name, "--with", name, "--out", "report"])
        return Missing(reason, f"{start}\n{again}")

    @property
    def training_budget(self) -> int:
        """Joint training needs some epochs, where the study has only a frozen backbone."""
        return max(self.study.budgets()) or FINE_TUNING_EPOCHS


def _sampling(study: StudyResults) -> list[Stage]:
    """Leave out later rungs, which hold only survivors, and heads, which train nothing."""
    stages = [s for s in study.stages if s.has_trials]
    if len(stages) > 1:
        stages = [s for s in stages if s.samples and s.purpose is not Purpose.HEADS]
    return stages


def is_shortened(study: StudyResults) -> bool:
    """Return whether its sampled trials trained for fewer epochs than the study has."""
    training = (*SEARCHING, Purpose.EXTENDED)
    return any(s.purpose in training and not s.competes for s in _sampling(study))


def trials_of(study: StudyResults) -> str:
    has_rungs = is_shortened(study) and not study.study.stage
    return f"trials of {study.name}{', at a ninth of the epochs' if has_rungs else ''}"
