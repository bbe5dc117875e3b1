"""Everything stored that a report draws on."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from search.analysis.comparison import Contestant, Outcome, best_on_validation, compare
from search.analysis.history import History
from search.analysis.results import StudyResults, read_results, require_study
from search.analysis.selection import FIRST_RUNG, REPEATS
from search.planning.benchmarks import WINNER_OF
from search.records import Trial
from search.reporting import commands
from search.reporting.comparison_tables import labels
from search.reporting.content import Missing
from spaces.experiment import Experiment
from spaces.jobs import Job, parse_job
from spaces.recipe import FULL_DATA, PAPER, STANDARD
from spaces.study import StudyDefinition
from storage.database import Database
from storage.studies import find_study, read_artifact, read_predictions
from trainers.data.dataset import Indices
from trainers.preparation import FINE_TUNING_EPOCHS


@dataclass(frozen=True)
class ReportData:
    db: Database
    name: str
    companions: Sequence[str]  # other studies whose trials and ablation belong in the report

    @cached_property
    def results(self) -> StudyResults:
        return read_results(self.db, self.name)

    @cached_property
    def studies(self) -> list[StudyResults]:
        """This one, those named beside it, and those whose winners it has as rows."""
        entries = self.study.benchmark.entries if self.study.benchmark else []
        winners = (entry.label.removeprefix(WINNER_OF) for entry in entries if entry.trials)
        names = [*self.companions, *(name for name in winners if find_study(self.db, name))]
        return [self.results, *(read_results(self.db, name) for name in dict.fromkeys(names))]

    @cached_property
    def history(self) -> History:
        return History.read(self.db, require_study(self.db, self.name))

    @property
    def study(self) -> StudyDefinition:
        return self.results.definition

    @property
    def experiment(self) -> Experiment:
        return self.study.experiment

    @cached_property
    def contestants(self) -> list[Contestant]:
        return self.results.comparison or compare(self.history)

    @cached_property
    def rows(self) -> dict[str, Contestant]:
        """Those that have a test result, by label."""
        labelled = zip(labels(self.contestants), self.contestants, strict=True)
        return {label: row for label, row in labelled if row.outcomes}

    def tested(self) -> dict[str, Contestant]:
        if not self.rows:
            own = [] if self.study.benchmark else [WINNER_OF + self.name]
            raise self.lacking(
                "It needs runs that are scored on the test set.", [STANDARD, "prototype", *own]
            )
        return self.rows

    @property
    def tests_new_classes(self) -> bool:
        """Not where they have no images beyond their shots."""
        return any("inc_acc" in row.metrics for row in self.rows.values())

    def label(self, row: Contestant) -> str:
        return next(label for label, own in self.rows.items() if own is row)

    def best(self, with_old_data: bool) -> Contestant | None:
        return best_on_validation(
            [r for r in self.rows.values() if r.uses_old_data == with_old_data]
        )

    def named(self, method: str, beside: Contestant | None = None) -> Contestant | None:
        """At the budget of the row that it is shown beside, or else at its largest."""
        own = [row for row in self.rows.values() if row.label == method]
        wanted = beside.epochs if beside else None
        return max(own, key=lambda row: (row.epochs == wanted, row.epochs), default=None)

    def recipe(self) -> Contestant | None:
        """The best joint recipe that does something about the imbalance."""
        rows = self.rows.values()
        return best_on_validation([r for r in rows if r.uses_old_data and r.recipe.techniques])

    def showcase(self) -> list[Contestant]:
        """What the paper's figures compare, and the best FSCIL method."""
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
        """The sampled trainings of the first study that has any; a benchmark's own come last."""
        for study in sorted(self.studies, key=lambda study: bool(study.definition.benchmark)):
            if sampled := [trial for trial in study.trials if _is_sampled(trial, study)]:
                return study, sampled
        raise self.lacking_search("It needs complete trials.")

    def predictions(self, outcome: Outcome) -> tuple[Indices, Indices]:
        """Labels and predictions after the last session."""
        stored = read_predictions(self.db, outcome.last_job)
        return np.array(stored["labels"]), np.array(stored["predictions"])

    def confusion(self, row: Contestant) -> NDArray[np.int64]:
        """Counts [true, predicted], summed over its seeds. Classes without images have no row."""
        counts = np.zeros((sum(self.experiment.task_sizes),) * 2, np.int64)
        for outcome in row.outcomes:
            np.add.at(counts, self.predictions(outcome), 1)
        return counts[counts.any(axis=1)]

    def features(
        self, outcome: Outcome, session: int
    ) -> tuple[NDArray[np.float64], Indices] | None:
        """Of test images, with their labels, from this session's model."""
        job = outcome.jobs.get(session)
        if job and isinstance(asked := parse_job(job.spec), Job) and asked.recipe().part("head"):
            job = self.history.find(asked.trained_model())  # a head changes no feature
        tensors = (
            safetensors.numpy.load(blob) if job and (blob := read_artifact(self.db, job)) else {}
        )
        if "features" not in tensors:
            return None
        return tensors["features"].astype(np.float64), tensors["feature_labels"]

    @cached_property
    def class_names(self) -> list[str]:
        named = (row.outcomes[0].last.get("class_names") for row in self.rows.values())
        return next(
            filter(None, named), [f"class {n}" for n in range(sum(self.experiment.task_sizes))]
        )

    def lacking(
        self, reason: str, methods: Sequence[str] = (FULL_DATA, STANDARD, PAPER)
    ) -> Missing:
        """In a benchmark the command adds to it; otherwise it makes one, to report on."""
        name, budgets = self.history.root.name, [self._training_budget()]
        return Missing(reason, commands.benchmark_command(name, self.study, methods, budgets))

    def lacking_search(self, reason: str) -> Missing:
        name = f"{self.history.root.name}-all"
        start = commands.search_command(name, self.study, self._training_budget())
        again = shlex.join(["search", "report", self.name, "--with", name, "--out", "report"])
        return Missing(reason, f"{start}\n{again}")

    def _training_budget(self) -> int:
        """Joint training needs some epochs, where the study has only a frozen backbone."""
        return max(self.study.budgets()) or FINE_TUNING_EPOCHS


def _is_sampled(trial: Trial, study: StudyResults) -> bool:
    stage = trial.study.partition("/")[2]
    if trial.value is None or trial.split != "validation" or stage in REPEATS:
        return False
    if study.definition.benchmark:
        return bool(stage)
    if trial.study == study.name:
        return True
    # Later rungs hold only the survivors, and head trials train nothing.
    return stage.endswith(FIRST_RUNG) if study.definition.halving else stage != "head"


def trials_of(study: StudyResults) -> str:
    is_halved = study.definition.halving and "/" not in study.name
    return f"trials of {study.name}" + ", at a ninth of the epochs" * is_halved
