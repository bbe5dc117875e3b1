"""A stored row of a study: what it compares, and by which jobs."""

from typing import Literal

from search.records import Role
from spaces.settings import Settings
from spaces.stored_recipe import StoredRecipe

# The baseline stands beside the trials, and the references are what --max-base-drop measures from.
Aside = Literal["ablation", "baseline", "reference"]


class Row(Settings):
    label: str
    role: Role | Aside | None = None  # None in a benchmark
    recipe: StoredRecipe
    uses_old_data: bool = True
    trials: int = 0  # that went into choosing it
    epochs: int
    seeds: tuple[int, ...] = ()
    job_ids: tuple[int, ...] = ()  # those that are queued so far
