"""A stored row of a study: what it compares, and by which jobs."""

from typing import Literal

from search.records import Role
from spaces.runs import Replicate
from spaces.settings import Params, Settings
from spaces.stored_recipe import StoredRecipe

# The baseline stands beside the trials, and the references are what --max-base-drop measures from.
Aside = Literal["ablation", "ladder", "baseline", "reference"]


class RecordedRun(Settings):
    replicate: Replicate
    job_ids: tuple[int, ...]  # those that are queued so far. Other runs may share some


class Row(Settings):
    label: str
    role: Role | Aside | None = None  # None in a benchmark
    recipe: StoredRecipe
    uses_old_data: bool = True
    trials: int = 0  # that went into choosing it
    epochs: int
    runs: tuple[RecordedRun, ...] = ()

    @property
    def job_ids(self) -> list[int]:
        return [job_id for run in self.runs for job_id in run.job_ids]


def ablation_label(method: str, params: Params) -> str:
    """Tell apart an ablation's steps, of which the last may change only this setting."""
    return f"{method} base_only=true" if params.get("base_only") else method
