"""What is held equal across the trainings of a study, and the job that asks for one training."""

from typing import Annotated, Literal

from pydantic import Field

from spaces.settings import Params, Settings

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
    backbone: Backbone
    epochs: Annotated[int, Field(ge=1)]
    pad: Annotated[int, Field(ge=0)]
    flip: bool
    validation: Validation
    joint_data: JointData
    precision: Precision
    split_seed: Seed


class Job(Settings):
    """One training and its scoring. Trials, baselines and single runs are all this."""

    experiment: Experiment
    method: str
    params: Params
    sessions: Sessions
    seed: Seed
    split: Split
    objective: str  # the metric that the learning curve follows
