"""How a dataset is read and split."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from search.requests.base import Option, Request
from search.requests.shared import DATA, SESSIONS, ClassDepth, Groups, SkipBad, WithDataRoot
from spaces.experiment import AUTO_GROUPS, Experiment

by_dataset = partial(Option, default_text="by dataset", panel=SESSIONS)


@dataclass(frozen=True, kw_only=True)
class WithData(WithDataRoot):
    image_size: Annotated[
        int | None, by_dataset("The side that images are trained at, in pixels.", panel=DATA)
    ] = None
    shots: Annotated[int | None, by_dataset("Training images of each new class.")] = None
    ways: Annotated[int | None, by_dataset("New classes in each session.")] = None
    max_sessions: Annotated[
        int | None, by_dataset("Stop after this many sessions of new classes.")
    ] = None
    base_classes: Annotated[int | None, by_dataset("How many classes the base session has.")] = None
    new_classes: Annotated[
        Sequence[str] | None,
        by_dataset("The new classes in order of arrival, with commas between their names."),
    ] = None
    new_below: Annotated[
        int | None, by_dataset("Classes with fewer training images than this are new.")
    ] = None
    split_seed: Annotated[int | None, by_dataset("Draws other shots and validation images.")] = None
    class_depth: ClassDepth = None
    groups: Groups = AUTO_GROUPS
    skip_bad: SkipBad = False

    def choices(self) -> dict[str, Any]:
        """Return what it says about the experiment, besides the dataset. None is the default."""
        return {k: value for k, value in self.values_for(Experiment).items() if k != "dataset"}


@dataclass(frozen=True, kw_only=True)
class CheckDataRequest(WithData):
    dataset: Annotated[
        str | Path,
        Option(
            "A folder, a CSV file of labels, or a dataset's name.", metavar="PATH", is_argument=True
        ),
    ] = field(kw_only=False)


@dataclass(frozen=True, kw_only=True)
class CacheRequest(Request):
    action: Annotated[
        Literal["show", "clear"],
        Option("show, or clear to remove all that can be computed again.", is_argument=True),
    ] = field(default="show", kw_only=False)
