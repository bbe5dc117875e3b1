"""Settings that every method has. Their defaults come with the dataset."""

from typing import Annotated, Literal

from pydantic import Field

from spaces.ranges import Choice, LogUniform, TimesDefault
from spaces.settings import Settings


class SharedSettings(Settings):
    lr: Annotated[
        float,
        Field(gt=0, le=1e30),
        TimesDefault(0.1, 3),
        "Peak learning rate; its default depends on the dataset",
    ] = 0.1
    weight_decay: Annotated[
        float, Field(ge=0, le=1e30), LogUniform(1e-4, 2e-3), "Applies to every parameter"
    ] = 5e-4
    # BatchNorm cannot train on one image.
    batch_size: Annotated[
        int, Field(ge=2, lt=2**31), Choice((64, 128, 256)), "Its default depends on the dataset"
    ] = 128
    class_counts: Annotated[
        Literal["real", "effective"],
        Choice(("real", "effective")),
        "Whether reweighting counts images before resampling (real) or after it",
    ] = "real"
