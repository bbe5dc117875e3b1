"""What an answer is about: a study's results, and what the user asks a report to make of them."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from search.records import Trial
from search.render import remedies
from search.render.answer import Missing, Origin
from search.render.formatting import labels_note, spelled_variation
from search.render.gallery import NextFixes
from search.render.origin import origin_of
from search.results.candidate import Candidate, Outcome
from search.results.comparison import best_on_validation
from search.results.fit import FitTrial, final_choice
from search.results.fit_review import review_of, with_files
from search.results.history import History
from search.results.results import StudyResults, read_results
from search.results.review import Review
from spaces.benchmark import WINNER_OF, BenchmarkDefinition, BenchmarkMethod
from spaces.errors import InputError
from spaces.recipe import FULL_DATA, STANDARD
from spaces.stage import SEARCHING, Purpose, Stage
from spaces.study import StudyDefinition
from storage.database import Database


@dataclass(frozen=True)
class Subject:
    results: StudyResults
    companions: Sequence[str] = ()  # other studies whose trials and ablation belong in the report
    aliases: Mapping[str, str] = field(default_factory=dict)  # the user's labels, in their order
    headline: str | None = None  # the row that the user wants tested
    against: str | None = None  # another fit; or a benchmark or a CSV file with another ranking
    rank_by: str = "acc_last"
    published: Path | None = None  # a CSV file of rows to cite
    data_root: Path | None = None  # where a fit's photos are, if they have moved

    def __post_init__(self) -> None:
        is_about_rows = self.aliases or self.headline is not None or self.published
        if is_about_rows and not self.results.comparison.candidates:
            raise InputError(
                f"{self.results.name!r} has no rows to name or to cite others beside. "
                "A benchmark has them, and so does an all search once it has a winner."
            )

    @property
    def study(self) -> StudyDefinition:
        return self.results.definition

    @property
    def status(self) -> list[str]:
        """The sentence that comes first if the study has not finished, or was cut short."""
        history = self.results.history
        if not (root := history.root).is_open:
            return [time_is_up(history)] if history.cut_short() else []
        if root.sealed:
            return ["This study was stopped by an upgrade. These are the results that it had."]
        return ["This study has not finished, so its results may change."]

    @property
    def labels_note(self) -> str:
        """What every table and figure must say, if a study has read more or tested less."""
        studies, notes = self.studies if self.companions else [self.results], []
        # If no new class is tested, no table has a score that would seem to cover them.
        for note_of in (_read_note, _untested_note) if self.tests_new_classes else (_read_note,):
            if results := next((each for each in studies if note_of(each.definition)), None):
                opening = "" if results is self.results else f"In {results.name}: "
                notes.append(opening + note_of(results.definition))
        return " ".join(notes)

    def origin(self, protocol: Mapping[str, str]) -> Origin:
        return origin_of(self.studies, protocol)

    @cached_property
    def chosen_by_fit(self) -> FitTrial:
        chosen = final_choice(self.results.history)
        if not chosen:
            raise Missing("It needs a complete trial.")
        return chosen

    @cached_property
    def review(self) -> Review:
        """What a fit's chosen model made of each held-out image."""
        return review_of(self.results, self.chosen_by_fit)

    @cached_property
    def pictured(self) -> Review:
        """The review, with its images' files."""
        return with_files(self.review, self.results, self.data_root)

    @property
    def next_fixes(self) -> NextFixes:
        return remedies.for_fixes(self.results)

    @cached_property
    def studies(self) -> list[StudyResults]:
        """This study, those named beside it, and those whose winners it has as rows."""
        db = self.results.db
        methods = self.study.methods if isinstance(self.study, BenchmarkDefinition) else []
        named = (read_results(db, name) for name in self.companions)
        sources = filter(None, (_source_of(db, method) for method in methods))
        others = list({study.name: study for study in [*named, *sources]}.values())
        if others and any(study.is_fit for study in [self.results, *others]):
            raise InputError("A fit has a report of its own, so it cannot go --with another study.")
        return [self.results, *others]

    @cached_property
    def labels(self) -> dict[Candidate, str]:
        """Every candidate with its label. Those that the user named come first, in that order."""
        labels: dict[Candidate, str] = {}
        for name, alias in self.aliases.items():
            for row in self.results.comparison.find(name):
                if row in labels:
                    raise InputError(f"--row names {row.name!r} twice.")
                budget = "" if name == row.name else row.name.removeprefix(row.label)
                labels[row] = row.name if alias == name else alias + budget
        labels |= {row: row.name for row in self.results.comparison.candidates if row not in labels}
        for label, count in Counter(labels.values()).items():
            if count > 1:
                raise InputError(f"--row gives {count} rows the label {label!r}.")
        return labels

    @cached_property
    def rows(self) -> dict[Candidate, str]:
        """The candidates that have a test result, with their labels."""
        return {row: label for row, label in self.labels.items() if row.outcomes}

    def describe_flips(self) -> str:
        """Say whether the rows flip, and which of them change the study's experiment."""
        varied = {label: spelled_variation(row.recipe.params) for row, label in self.labels.items()}
        exceptions = "".join(f" But {label} has {text}." for label, text in varied.items() if text)
        return self.study.experiment.describe_flips() + exceptions

    def require_rows(self) -> dict[Candidate, str]:
        if not self.rows:
            raise remedies.lacking_test_runs(self.results)
        return self.rows

    @property
    def tests_new_classes(self) -> bool:
        """False where they have no images beyond their shots."""
        return any(row.mean("inc_acc") is not None for row in self.rows)

    def best(self, is_wanted: Callable[[Candidate], object]) -> Candidate | None:
        """Pick on validation. A tie goes by the study's order, and never by the user's."""
        rows = self.results.comparison.candidates
        return best_on_validation(row for row in rows if row.outcomes and is_wanted(row))

    @cached_property
    def headline_row(self) -> Candidate | None:
        """The row that the user named. Of several budgets, it is the best on validation."""
        if self.headline is None:
            return None
        rows = [row for row, label in self.labels.items() if label == self.headline]
        tested = [
            row for row in rows or self.results.comparison.find(self.headline) if row.outcomes
        ]
        if not tested:
            raise InputError(f"--headline {self.headline}: no seed of it has finished a run yet.")
        return best_on_validation(tested) or tested[-1]

    def row_of(self, method: str, beside: Candidate | None = None) -> Candidate | None:
        """Find a method's row at the budget of `beside`, or else at its largest budget."""
        rows = [row for row in self.rows if row.label == method]
        wanted = beside.epochs if beside else None
        return max(rows, key=lambda row: (row.epochs == wanted, row.epochs), default=None)

    def best_recipe(self) -> Candidate | None:
        """Return the best joint recipe that does something about the imbalance."""
        winners = self.results.comparison.candidates[:1] if self.results.verdict else []
        for winner in winners:  # which need not have validated best
            if winner.outcomes and winner.recipe.techniques:
                return winner
        return self.best(lambda row: row.uses_old_data and row.recipe.techniques)

    def showcase(self) -> list[Candidate]:
        """Return the rows of the paper's figures, the best FSCIL method and the headline."""
        recipe, fscil = self.best_recipe(), self.best(lambda row: not row.uses_old_data)
        rows = [self.row_of(FULL_DATA, recipe), self.row_of(STANDARD, recipe), recipe, fscil]
        shown = dict.fromkeys(row for row in [*rows, self.headline_row] if row)
        return list(shown) or list(self.require_rows())[:1]

    def sampled_trials(self) -> tuple[StudyResults, list[Trial]]:
        """Return the sampled trainings of the first study with any. A benchmark's come last."""
        for study in sorted(
            self.studies, key=lambda s: isinstance(s.definition, BenchmarkDefinition)
        ):
            done = [job for job in study.history.listed(_sampling(study)) if job.value is not None]
            if done:
                return study, study.trials_of(done)
        raise remedies.lacking_search(self.results, "It needs complete trials.")

    @cached_property
    def shown_order(self) -> int:
        """The class order in which single classes are shown. Their roles differ in the others."""
        orders = ({o.replicate.class_order for o in row.outcomes} for row in self.showcase())
        common = set.intersection(*orders)
        if not common:
            raise Missing("It needs a class order in which each of its rows has finished a run.")
        return min(common)

    @property
    def order_note(self) -> str:
        has_several = "class_orders" in self.study.repeats()
        return f" It shows class order {self.shown_order} alone." if has_several else ""

    def shown_outcomes(self, row: Candidate) -> list[Outcome]:
        return [o for o in row.outcomes if o.replicate.class_order == self.shown_order]

    def confusions(self, row: Candidate) -> NDArray[np.int64]:
        """Count [true, predicted] in the shown order. Classes after the last tested have no row."""
        by_run = [outcome.confusions(self.results.db) for outcome in self.shown_outcomes(row)]
        counts: NDArray[np.int64] = np.sum(by_run, 0)
        return counts[: np.flatnonzero(counts.any(axis=1))[-1] + 1]

    @cached_property
    def class_names(self) -> list[str]:
        stored = (o.last.get("class_names") for row in self.rows for o in self.shown_outcomes(row))
        numbered = [f"class {n}" for n in range(sum(self.study.experiment.task_sizes))]
        return next(filter(None, stored), numbered)


def time_is_up(history: History) -> str:
    count = history.count_settings(history.plan)
    wanted = count + sum(map(history.count_unqueued, history.cut_short()))
    return f"The time was up after {count} of {wanted} trials."


def _read_note(study: StudyDefinition) -> str:
    return labels_note(study.experiment, study.labels_per_class)


def _untested_note(study: StudyDefinition) -> str:
    if not study.untested:
        return ""
    classes = sum(study.experiment.task_sizes)
    return (
        f"Test scores leave out {len(study.untested)} of the {classes} classes, for lack of test "
        "images."
    )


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


def is_short_rung(study: StudyResults) -> bool:
    """Return whether it is a rung whose trials cannot be held against the full-length baseline."""
    return bool(study.study.stage) and is_shortened(study)


def _source_of(db: Database, method: BenchmarkMethod) -> StudyResults | None:
    """Return a winner's study, if it still exists. Another may have taken its name since."""
    if not method.is_winner:
        return None
    try:
        source = read_results(db, method.label.removeprefix(WINNER_OF))
        best, _ = source.best_recipe(None)
    except InputError:
        return None
    is_its = best.method == method.method and method.params | best.params == method.params
    return source if is_its else None
