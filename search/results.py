"""A stored study as users see it, and which of its trials is best."""

from dataclasses import dataclass

from search.records import BASELINE, StudyStatus, Trial
from spaces.errors import InputError, require_known
from spaces.study import StudyDefinition
from storage.database import Database
from storage.schema import TRIAL
from storage.studies import StudyRow, jobs_in_role, list_studies, tally


@dataclass(frozen=True)
class StudyResults:
    name: str
    definition: StudyDefinition
    trials: list[Trial]
    baseline: Trial

    def ranked(self) -> list[Trial]:
        """Complete trials, best first. The earlier wins a tie, so defaults beat equal draws."""
        scored = [(-trial.value, trial.number) for trial in self.trials if trial.value is not None]
        return [self.trials[number] for _, number in sorted(scored)]

    def best(self) -> Trial:
        if ranked := self.ranked():
            return ranked[0]
        raise InputError(f"The study {self.name!r} has no complete trial. See `search trials`.")


def read_results(db: Database, name: str) -> StudyResults:
    study = require_study(db, name)
    return StudyResults(
        name,
        StudyDefinition.model_validate(study.definition),
        [Trial._of(job) for job in jobs_in_role(db, study, TRIAL)],
        Trial._of(jobs_in_role(db, study, BASELINE)[0]),
    )


def read_statuses(db: Database, name: str | None) -> list[StudyStatus]:
    studies = _all_studies(db) if name is None else [require_study(db, name)]
    return [StudyStatus._of(study, tally(db, study)) for study in studies]


def require_study(db: Database, name: str) -> StudyRow:
    studies = {study.name: study for study in _all_studies(db)}
    if not studies:
        raise InputError(f"There are no studies in {db}. Check --storage, or run `search start`.")
    require_known("study", name, studies)
    return studies[name]


def _all_studies(db: Database) -> list[StudyRow]:
    return list_studies(db) if db.has_tables() else []
