"""Everything stored that a report draws on."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from search.comparison import Contestant, Outcome, best_on_validation, compare
from search.comparison_tables import labels
from search.history import History
from search.records import Trial
from search.report.content import Missing
from search.results import StudyResults, read_results, require_study
from search.selection import FIRST_RUNG, REPEATS
from spaces.experiment import CHOICES, Experiment
from spaces.jobs import Job, parse_job
from spaces.recipe import FULL_DATA, PAPER, STANDARD
from storage.database import Database
from storage.studies import find_study, read_artifact, read_predictions
from trainers.data.dataset import Indices


@dataclass(frozen=True)
class Evidence:
    db: Database
    name: str
    companions: Sequence[str]  # other studies whose trials and ablation belong in the report

    @cached_property
    def results(self) -> StudyResults:
        return read_results(self.db, self.name)

    @cached_property
    def studies(self) -> list[StudyResults]:
        """This one, those named beside it, and those whose winners it has as rows."""
        benchmark = self.results.definition.benchmark
        winners = (
            [e.label.removeprefix("study:") for e in benchmark.entries if e.trials]
            if benchmark
            else []
        )
        names = [*self.companions, *(name for name in winners if find_study(self.db, name))]
        return [self.results, *(read_results(self.db, name) for name in dict.fromkeys(names))]

    @cached_property
    def history(self) -> History:
        return History.read(self.db, require_study(self.db, self.name))

    @property
    def experiment(self) -> Experiment:
        return self.results.definition.experiment

    @cached_property
    def rows(self) -> dict[str, Contestant]:
        """Those that have a test result, by label."""
        everyone = compare(self.history)
        return {
            label: row
            for label, row in zip(labels(everyone), everyone, strict=True)
            if row.outcomes
        }

    def tested(self) -> dict[str, Contestant]:
        if not self.rows:
            own = [] if self.results.definition.benchmark else [f"study:{self.name}"]
            raise self.lacking(
                "It needs runs that are scored on the test set.", [STANDARD, "prototype", *own]
            )
        return self.rows

    def label(self, row: Contestant) -> str:
        return next(label for label, own in self.rows.items() if own is row)

    def best(self, with_old_data: bool) -> Contestant | None:
        return best_on_validation(
            [r for r in self.rows.values() if r.uses_old_data == with_old_data]
        )

    def named(self, method: str) -> Contestant | None:
        """At its largest budget."""
        return next((row for row in reversed(self.rows.values()) if row.label == method), None)

    def recipe(self) -> Contestant | None:
        """The best joint recipe that does something about the imbalance."""
        rows = self.rows.values()
        return best_on_validation([r for r in rows if r.uses_old_data and r.recipe.techniques])

    def showcase(self) -> list[Contestant]:
        """What the paper's figures compare, and the best FSCIL method."""
        self.tested()
        rows = [self.named(FULL_DATA), self.named(STANDARD), self.recipe(), self.best(False)]
        return [row for row in rows if row] or list(self.rows.values())[:1]

    def trials(self) -> tuple[StudyResults, list[Trial]]:
        """The sampled trainings of the first study that has any; a benchmark's own come last."""
        for study in sorted(self.studies, key=lambda study: bool(study.definition.benchmark)):
            if sampled := [trial for trial in study.trials if _is_sampled(trial, study)]:
                return study, sampled
        raise self.lacking_search("It needs complete trials.")

    def predictions(self, outcome: Outcome) -> tuple[Indices, Indices]:
        """Labels and predictions after the last session."""
        stored = read_predictions(self.db, outcome.jobs[max(outcome.jobs)])
        return np.array(stored["labels"]), np.array(stored["predictions"])

    def confusion(self, row: Contestant) -> NDArray[np.int64]:
        """Counts [true, predicted], summed over its seeds."""
        counts = np.zeros((sum(self.experiment.task_sizes),) * 2, np.int64)
        for outcome in row.outcomes:
            np.add.at(counts, self.predictions(outcome), 1)
        return counts

    def features(self, row: Contestant, session: int) -> tuple[NDArray[np.float64], Indices] | None:
        """Of test images, with their labels, from its first seed's model of this session."""
        job = row.outcomes[0].jobs.get(session)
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
        benchmark = self.results.definition.benchmark
        words = self.benchmark_flags() if benchmark else self.flags()
        return Missing(
            reason, shlex.join(["search", "benchmark", "--methods", ",".join(methods), *words])
        )

    def lacking_search(self, reason: str) -> Missing:
        name = f"{self.name.partition('/')[0]}-all"
        start = ["search", "start", "--taxonomy", "all", "--name", name, *self.flags()]
        again = ["search", "report", self.name, "--with", name, "--out", "report"]
        return Missing(reason, f"{shlex.join(start)}\n{shlex.join(again)}")

    def flags(self, with_epochs: bool = True) -> list[str]:
        """Those that make this experiment."""
        study, words = self.results.definition, ["--dataset", self.experiment.dataset]
        chosen = {"weights": "none"} | self.experiment.model_dump(include=set(CHOICES))
        for name, value in (chosen | {"objective": study.objective}).items():
            flag = f"--{name.replace('_', '-')}"
            if (name == "epochs" and not with_epochs) or (name, value) == ("split_seed", 1):
                continue
            if isinstance(value, bool):
                words.append(flag if value else f"--no-{name}")
            else:
                words += [
                    w
                    for one in (value if isinstance(value, tuple) else [value])
                    for w in (flag, str(one))
                ]
        return words

    def benchmark_flags(self) -> list[str]:
        study = self.results.definition
        assert study.benchmark is not None
        runs, tune = study.benchmark.runs, study.benchmark.tune
        axes = {
            "--seeds": [run.seed for run in runs],
            "--epochs": [r.experiment.epochs for r in runs],
        }
        words = [
            w for flag, own in axes.items() for w in (flag, ",".join(map(str, dict.fromkeys(own))))
        ]
        words += ["--tune", str(tune)] * bool(tune) + ["--vary-shots"] * study.benchmark.vary_shots
        return [
            "--name",
            self.history.root.name,
            *words,
            *self.flags(with_epochs=False),
            *self.fixed_flags(),
        ]

    def fixed_flags(self) -> list[str]:
        fixed = self.results.definition.space.fixed
        return [word for key, value in fixed.items() for word in ("--set", f"{key}={value}")]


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
