"""The request of `search fit`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from search.requests.base import Option, as_list, as_path
from search.requests.shared import (
    DATA,
    Device,
    PrecisionOption,
    SkipBad,
    Storage,
    WithDataRoot,
    Workers,
)
from spaces.fit import DEFAULT_BACKBONE


def _names(given: object) -> list[str | Path]:
    entries = (own.split(",") if isinstance(own, str) else [own] for own in as_list(given))
    names = (own.strip() if isinstance(own, str) else own for entry in entries for own in entry)
    return [name for name in names if name]


@dataclass(frozen=True, kw_only=True)
class FitRequest(WithDataRoot):
    photos: Annotated[
        str | Path,
        Option(
            "A folder with a folder of images for each class, or a CSV file.",
            is_argument=True,
            parse=as_path,
        ),
    ] = field(kw_only=False)
    save: Annotated[
        str | Path, Option("Write the model to this new file.", metavar="FILE", parse=as_path)
    ] = "model.safetensors"
    time: Annotated[
        str, Option("How long it may take, such as 90s, 10m or 2h.", metavar="TIME", parse=str)
    ] = "30m"
    backbone: Annotated[
        Sequence[str | Path] | str | Path | None,
        Option(
            "Pretrained models to try, with commas between them: timm names, Hugging Face names "
            "or folders.",
            metavar="NAME",
            default_text=DEFAULT_BACKBONE,
            parse=_names,
        ),
    ] = None
    image_size: Annotated[
        int | None,
        Option(
            "The side that the backbone sees images at, in pixels.",
            default_text="the backbone's own, if the time allows",
            panel=DATA,
        ),
    ] = None
    skip_bad: SkipBad = False
    precision: PrecisionOption = "mixed"
    name: Annotated[str | None, Option("The study's name.", default_text="PHOTOS-fit")] = None
    device: Device = "auto"
    workers: Workers = None
    storage: Storage = None
