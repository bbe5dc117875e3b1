"""Everything that decides a study's trials and their values."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, get_args

from pydantic import Field

from spaces.errors import InputError, require_known
from spaces.experiment import Experiment, Seed
from spaces.settings import Params, Settings

Objective = Literal["gacc_last", "acc_last", "base_acc", "inc_acc", "harmonic"]
DEFAULT_OBJECTIVE: Objective = "gacc_last"
DEFAULT_TRIALS = 30
DEFAULT_SEED = 1
MAX_TRIALS = 10_000


class StudyOptions(Settings):
    """What a study searches. Known, and checked, before any data is read."""

    taxonomy: str
    trials: Annotated[int, Field(ge=1, le=MAX_TRIALS)]
    objective: Objective
    seed: Seed  # of the sampler and of training, as two separate streams
    settings: Params  # held fixed in every trial that has them


class StudyDefinition(StudyOptions):
    experiment: Experiment

    def differences(self, asked: "StudyDefinition") -> list[str]:
        ours, theirs = dict(_leaves(self.model_dump())), dict(_leaves(asked.model_dump()))
        return [
            f"{key} is {ours.get(key, 'not set')} there and {theirs.get(key, 'not set')} here"
            for key in ours | theirs
            if ours.get(key) != theirs.get(key)
        ]


def check_objective(objective: str) -> None:
    if objective in ("aacc", "gacc"):
        raise InputError(
            f"{objective} is a mean over all sessions, and a trial trains only the last. "
            f"Choose from: {', '.join(get_args(Objective))}."
        )
    require_known("objective", objective, get_args(Objective))


def _leaves(tree: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        yield from _leaves(value) if isinstance(value, Mapping) else [(key, value)]
