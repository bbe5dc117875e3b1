"""Stages that sample trials, with successive halving where it is asked for.

Halving runs all trials at a ninth of the epochs, a third of them at a third, and the best 3 in
full. Each rung is a study of its own with a whole schedule, since a cosine schedule that is cut
short says little about how it would have ended.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from search.planning.choices import TOP_TRIALS
from search.planning.jobs import trial_jobs
from search.planning.pacing import SampleMaker, with_trials
from search.planning.stage import PlannedStage
from search.results import selection
from search.results.history import History
from spaces.errors import InputError
from spaces.recipe import Recipe
from spaces.stage import Purpose, Stage
from spaces.study import SearchDefinition
from storage.new_job import NewJob

MIN_EPOCHS = 3
GIVEN_COMBINATIONS = 2  # the paper's recipe and the join of the winners


def check_halving(study: SearchDefinition) -> None:
    if study.taxonomy == "head":
        raise InputError("Head trials train nothing, so --halving would save nothing.")
    if study.base_limit:
        raise InputError(
            "--halving would weed trials out before their base accuracy is known, so it does not "
            "go with --max-base-drop."
        )
    if study.experiment.epochs // 9 < MIN_EPOCHS:
        raise InputError(
            f"--halving needs at least {9 * MIN_EPOCHS} epochs, so that its first rung has "
            f"{MIN_EPOCHS}. This study has {study.experiment.epochs}."
        )


def sampling_stages(
    study: SearchDefinition,
    name: str | None,
    purpose: Purpose,
    sample: SampleMaker,
    after: tuple[str | None, ...] = (),
) -> list[PlannedStage]:
    """Return the one stage that trains the sampled recipes, or its three rungs."""
    label = name or str(study.method or study.taxonomy)

    def sampling(name: str | None, divisor: int) -> PlannedStage:
        def rows(_: History, recipes: Sequence[Recipe]) -> list[NewJob]:
            with_shared = purpose is Purpose.COMBINATION or not any(r.techniques for r in recipes)
            return trial_jobs(_shortened(study, divisor), recipes, with_shared)

        stage = Stage(name, label, purpose, after, samples=True, competes=divisor == 1)
        at_least = GIVEN_COMBINATIONS if purpose is Purpose.COMBINATION else 1
        return with_trials(study, stage, sample, rows, at_least)

    def promoted(rung: PlannedStage, divisor: int, history: History) -> list[NewJob] | None:
        ranking = selection.ranked(history, history.listed([rung]))
        best = [stored.recipe() for stored in dict.fromkeys(trial.recipe for trial in ranking)]
        third = math.ceil(history.count_settings([rung]) / 3)
        kept = best[: third if rung.samples else TOP_TRIALS]
        if not (kept or name):  # a study on its own ends here, and can be retried
            return None
        return trial_jobs(_shortened(study, divisor), kept, with_shared=True)

    if not study.halving:
        return [sampling(name, 1)]
    prefix = f"{name}-" if name else ""
    first = sampling(f"{prefix}rung-1", 9)
    rung = partial(PlannedStage, label=label, purpose=purpose)
    second = rung(f"{prefix}rung-2", after=(first.name,), jobs=partial(promoted, first, 3))
    last = rung(name or "rung-3", after=(second.name,), jobs=partial(promoted, second, 1))
    return [first, second, replace(last, competes=True)]


def _shortened(study: SearchDefinition, divisor: int) -> SearchDefinition:
    experiment = study.experiment.model_copy(update={"epochs": study.experiment.epochs // divisor})
    return study.model_copy(update={"experiment": experiment})
