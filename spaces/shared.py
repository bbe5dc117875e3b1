"""Settings that every method has. Their defaults come with the dataset."""

from typing import Annotated

from pydantic import Field

from spaces.settings import Settings


class SharedSettings(Settings):
    lr: Annotated[float, Field(gt=0)] = 0.1
    weight_decay: Annotated[float, Field(ge=0)] = 5e-4
    # BatchNorm cannot train on one image.
    batch_size: Annotated[int, Field(ge=2)] = 128
