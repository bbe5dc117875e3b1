"""Successive halving: all trials at a ninth of the epochs, a third at a third, the best 3 in full.

Each rung is a study of its own with a whole schedule, since a cosine schedule that is cut short
says little about how it would have ended.
"""

import math
from collections.abc import Sequence

from search.analysis import selection
from search.analysis.history import History
from search.analysis.selection import FIRST_RUNG, LAST_RUNG, SECOND_RUNG
from search.planning.jobs import trial_jobs
from spaces.errors import InputError
from spaces.recipe import Recipe
from spaces.study import StudyDefinition
from storage.creation import NewJob, Stages

MIN_EPOCHS = 3


def check_halving(study: StudyDefinition) -> None:
    if study.taxonomy == "head":
        raise InputError("Head trials train nothing, so --halving would save nothing.")
    if study.experiment.epochs // 9 < MIN_EPOCHS:
        raise InputError(
            f"--halving needs at least {9 * MIN_EPOCHS} epochs, so that its first rung has "
            f"{MIN_EPOCHS}. This study has {study.experiment.epochs}."
        )


def opening(
    study: StudyDefinition, stage: str | None, recipes: Sequence[Recipe], with_shared: bool
) -> Stages:
    """The first study of these trials: their only one, or their first rung."""
    if not study.halving:
        return {stage: trial_jobs(study, recipes, with_shared)}
    return {
        f"{stage}-{FIRST_RUNG}" if stage else FIRST_RUNG: trial_jobs(
            shortened(study, 9), recipes, with_shared
        )
    }


def promotions(history: History) -> Stages:
    """The next rung of each one that has none yet."""
    stages: dict[str | None, list[NewJob]] = {}
    for rung in (str(study.stage) for study in history.studies):
        if (following := next_rung(rung)) and not history.has_stage(following):
            trials, study = history.listed([rung]), history.definition
            is_first = rung.endswith(FIRST_RUNG)
            best = dict.fromkeys(scored.recipe for scored in selection.ranked(trials))
            third = math.ceil(history.count_settings([rung]) / 3)
            kept = [*best][: third if is_first else selection.TOP_TRIALS]
            if kept or study.taxonomy == "all":  # a study on its own ends here, and can be retried
                longer = shortened(study, 3 if is_first else 1)
                stages[following] = trial_jobs(longer, kept, with_shared=True)
    return stages


def next_rung(stage: str) -> str | None:
    """In an `all` search, the last rung has the stage's own name."""
    if stage.endswith(FIRST_RUNG):
        return stage.removesuffix(FIRST_RUNG) + SECOND_RUNG
    if stage.endswith(SECOND_RUNG):
        return stage.removesuffix(SECOND_RUNG).rstrip("-") or LAST_RUNG
    return None


def shortened(study: StudyDefinition, by: int) -> StudyDefinition:
    experiment = study.experiment.model_copy(update={"epochs": study.experiment.epochs // by})
    return study.model_copy(update={"experiment": experiment})
