"""`--dry-run` of `start` and `benchmark`."""

from collections.abc import Callable
from datetime import timedelta
from typing import TYPE_CHECKING

from search.cli.tables import experiment_note, show_blocks
from search.execution.devices import describe_workers
from search.reporting.formatting import Grid
from search.reporting.terminal import say
from spaces.study import StudyDefinition

if TYPE_CHECKING:
    from search.planning.estimate import StageCost


def show_costs(
    study: StudyDefinition, estimate: Callable[[str], list["StageCost"]], devices: list[str]
) -> None:
    say(f"Timing a few steps on {devices[0]}: {experiment_note(study.experiment, study.budgets())}")
    costs = estimate(devices[0])
    trainings, seconds = sum(c.trainings for c in costs), sum(c.seconds for c in costs)
    rows = [[c.stage, str(c.trials or ""), str(c.trainings), _clock(c.seconds)] for c in costs]
    show_blocks(
        Grid(["method" if study.benchmark else "study", "trials", "trainings", "time"], [*rows]),
        f"About {trainings} trainings: {_clock(seconds)} for one worker, "
        f"{_clock(seconds / len(devices))} here. {describe_workers(devices)} "
        "Scoring and class means are not counted. Nothing was stored.",
    )


def _clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))
