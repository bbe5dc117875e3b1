"""Settings that every method has. Their defaults come with the dataset."""

from collections.abc import Collection
from typing import Annotated, Literal, Self

from pydantic import Field

from spaces.errors import InputError
from spaces.ranges import EITHER, Choice, LogUniform, TimesDefault, Uniform
from spaces.settings import Fraction, Settings

Rate = Annotated[float, Field(gt=0, le=1e30)]
Share = Annotated[float, Field(ge=0, lt=1)]

# The rates that each solver reads. Muon leaves all but the convolutions to SGD.
RATES = {
    "sgd": ("lr", "weight_decay"),
    "adamw": ("adamw_lr", "adamw_decay"),
    "muon": ("muon_lr", "lr", "weight_decay"),
}
# These change what a classifier is trained on, so a method with a loss of its own has none.
ADDITIONS = ("turns", "mixing", "projector", "contrast")
SHORTCUTS = ("resizing", "freezing")  # they work inside a built-in ResNet
BEYOND_THE_PAPER = (
    *("solver", "muon_lr", "adamw_lr", "adamw_decay", "warmup", "label_smoothing", "decay"),
    *(*ADDITIONS, *SHORTCUTS, "averaging", "base_only"),
)


class SharedSettings(Settings):
    lr: Annotated[
        Rate, TimesDefault(0.1, 3), "SGD's peak learning rate; its default depends on the dataset"
    ] = 0.1
    weight_decay: Annotated[
        float, Field(ge=0, le=1e30), LogUniform(1e-4, 2e-3), "Applies to all that SGD trains"
    ] = 5e-4
    # BatchNorm cannot train on one image.
    batch_size: Annotated[
        int,
        Field(ge=2, lt=2**31),
        Choice((64, 128, 256)),
        "Its default and range depend on the dataset",
    ] = 128
    class_counts: Annotated[
        Literal["real", "effective"],
        Choice(("real", "effective")),
        "Whether reweighting counts images before resampling (real) or after it",
    ] = "real"
    solver: Annotated[
        Literal["sgd", "adamw", "muon"],
        Choice(("sgd", "adamw", "muon")),
        "What turns gradients into updates; from scratch it is muon unless --as-published",
    ] = "sgd"
    muon_lr: Annotated[Rate, LogUniform(0.04, 0.3), "Muon's peak rate, for the convolutions"] = 0.08
    adamw_lr: Annotated[Rate, TimesDefault(0.2, 4), "AdamW's peak rate"] = 5e-3
    adamw_decay: Annotated[
        float, Field(ge=0, le=1e30), LogUniform(0.01, 0.3), "AdamW's weight decay"
    ] = 0.05
    warmup: Annotated[
        Share, Uniform(0, 0.2), "Share of the steps in which the rates rise; 0.15 in short runs"
    ] = 0.0
    label_smoothing: Annotated[
        Share, Uniform(0, 0.3), "Share of each label that is spread; 0.2 unless --as-published"
    ] = 0.0
    best_epoch: Annotated[
        bool, "Whether the base session keeps its best epoch; false unless --as-published"
    ] = True
    decay: Annotated[
        Literal["cosine", "linear"],
        Choice(("cosine", "linear")),
        "How the rates fall to 0; linear from scratch unless --as-published",
    ] = "cosine"
    turns: Annotated[
        Share, Choice((0.0, 0.25, 0.5)), "Share of a batch that is upside down, as extra classes"
    ] = 0.0
    mixing: Annotated[
        Fraction, Choice((0.0, 0.25, 0.5)), "Chance that a batch is mixed, by mixup or CutMix"
    ] = 0.0
    projector: Annotated[
        int,
        Field(ge=0, le=10_000),
        Choice((0, 512)),
        "Width of a hidden layer before the classifier, which heads do not read; 0 has none",
    ] = 0
    contrast: Annotated[
        float,
        Field(ge=0, le=100),
        Choice((0.0, 0.03, 0.1)),
        "Weight of a supervised contrastive term",
    ] = 0.0
    resizing: Annotated[
        Share, Choice((0.0, 0.4, 0.7)), "Share of the epochs, the first ones, with smaller images"
    ] = 0.0
    freezing: Annotated[
        Share,
        Choice((0.0, 0.2, 0.3)),
        "Share of the epochs, the last ones, in which the first stage learns no more",
    ] = 0.0
    averaging: Annotated[
        Share, Choice((0.0, 0.25)), "Share of the epochs, the last ones, whose weights are averaged"
    ] = 0.0
    base_only: Annotated[
        bool, EITHER, "Whether one network, trained on the base classes, serves every session"
    ] = False

    def in_use(self, names: Collection[str]) -> list[str]:
        """Return those of these settings that are switched on."""
        return [name for name in names if getattr(self, name)]

    def idle_rates(self) -> set[str]:
        """Return the rates that only another solver reads."""
        return {rate for rates in RATES.values() for rate in rates} - set(RATES[self.solver])

    def canonical(self) -> Self:
        """Reset idle rates. SGD's stay, since they train an FSCIL method's later stages too."""
        return self._reset(*self.idle_rates().intersection(BEYOND_THE_PAPER))

    def as_in_the_paper(self) -> Self:
        """Return these settings with SGD, and with nothing that the paper lacks."""
        return self._reset(*BEYOND_THE_PAPER)

    def _reset(self, *names: str) -> Self:
        return self.model_copy(update={n: SharedSettings.model_fields[n].default for n in names})


def check_rates(given: Collection[str], solvers: Collection[str]) -> None:
    """Refuse a rate that none of the solvers in use would read."""
    for solver, rates in RATES.items():
        for rate in rates:
            if rate in given and not any(rate in RATES[name] for name in solvers):
                used = "; ".join(
                    f"{name} reads {' and '.join(RATES[name])}" for name in sorted(solvers)
                )
                raise InputError(f"{rate} would have no effect without solver={solver}: {used}.")
