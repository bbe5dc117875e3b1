"""What is held equal across the trainings of a study."""

from typing import Annotated, Literal

from pydantic import Field

from spaces.settings import Settings

Backbone = Literal["resnet20", "resnet20-narrow", "resnet8", "resnet18"]
Validation = Literal["spare", "rehearsal"]
JointData = Literal["nine-tenths", "all"]
Precision = Literal["mixed", "float32"]
Sessions = Literal["all", "last"]
Split = Literal["validation", "test"]
Seed = Annotated[int, Field(ge=0, lt=2**32)]


class Experiment(Settings):
    """Every default is filled in, so a stored experiment keeps its meaning in later releases."""

    dataset: str
    fingerprint: str  # of the training images and session lists; test images have no part in it
    task_sizes: tuple[int, ...]  # classes in the base session, then in each later one
    backbone: Backbone
    epochs: Annotated[int, Field(ge=1)]
    pad: Annotated[int, Field(ge=0)]
    flip: bool
    validation: Validation
    joint_data: JointData
    precision: Precision
    split_seed: Seed


def fit_epochs(published: int, epochs: int) -> int:
    """Scale a number of epochs to a short budget. The paper's budgets, 100 and more, stay exact."""
    return published * min(epochs, 100) // 100
