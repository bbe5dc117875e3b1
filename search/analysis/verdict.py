"""The conclusion of `--taxonomy all`. It is computed once and stored, so it never shifts."""

from typing import Literal

from spaces.method import Method
from spaces.settings import Settings

Role = Literal["standard", "tuned-standard", "paper", "best-without-head", "best-with-head"]


class Estimate(Settings):
    """A mean over seeds with its 95% Student interval, which one seed alone does not have."""

    mean: float
    interval: tuple[float, float] | None
    seeds: int


class Row(Method):
    metrics: dict[str, Estimate]  # of the last session; empty if every seed failed


class Contender(Row):
    role: Role
    trials: int  # that went into choosing it
    validation: float | None  # the mean on which it was chosen


class Difference(Settings):
    """The winner's objective minus a rival's, paired by seed and by test image."""

    against: Role
    over_seeds: Estimate
    over_images: tuple[float, float]
    too_close: bool


class Verdict(Settings):
    winner: Role
    left_out: int  # test runs that saw other test images than the rest
    contenders: list[Contender]  # on the test set
    differences: list[Difference]
    sessions: list[dict[str, Estimate]]  # the winner's, on the test set
    over_sessions: dict[str, Estimate]  # its aacc and gacc
    ablation: list[Row]
    finalists: list[Row]  # on validation, best first
    lead: Estimate | None  # of the first finalist over the second

    def winning(self) -> Contender:
        return next(contender for contender in self.contenders if contender.role == self.winner)
