"""The request of `search fit`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from search.requests.base import Option, split_at_commas
from search.requests.shared import (
    CENTRE_CROP,
    DATA,
    ClassDepth,
    Device,
    Fixes,
    Groups,
    LabelledImages,
    NewModelFile,
    PrecisionOption,
    SkipBad,
    Storage,
    WithDataRoot,
    Workers,
)
from spaces.experiment import AUTO_GROUPS
from spaces.fit import DEFAULT_BACKBONE, DEFAULT_RECALL


@dataclass(frozen=True, kw_only=True)
class FitRequest(WithDataRoot):
    common = ("save", "time", "backbone", "positive", "recall", "dry_run")

    photos: LabelledImages = field(kw_only=False)
    save: NewModelFile = "model.safetensors"
    time: Annotated[
        str, Option("How long it may take, such as 90s, 10m or 2h.", metavar="TIME", parse=str)
    ] = "30m"
    backbone: Annotated[
        Sequence[str | Path] | str | Path | None,
        Option(
            "Pretrained models to try, with commas between them: timm names, Hugging Face names "
            "or folders. A+B joins two.",
            metavar="NAME",
            default_text=f"{DEFAULT_BACKBONE}, and larger ones as the time allows",
            parse=split_at_commas,
        ),
    ] = None
    positive: Annotated[
        Sequence[str] | str | None,
        Option(
            "The classes that must be caught, such as defects, with commas between them.",
            metavar="CLASSES",
            default_text="none; each image gets its likeliest class",
            parse=split_at_commas,
        ),
    ] = None
    recall: Annotated[
        float | None,
        Option(
            "The percentage of new images of those classes that must get one of their labels.",
            metavar="PERCENT",
            default_text=f"{DEFAULT_RECALL:g}, with --positive",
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
    centre_crop: Annotated[bool, Option(CENTRE_CROP, panel=DATA)] = False
    class_depth: ClassDepth = None
    groups: Groups = AUTO_GROUPS
    fixes: Fixes = None
    skip_bad: SkipBad = False
    precision: PrecisionOption = "mixed"
    name: Annotated[str | None, Option("The study's name.", default_text="PHOTOS-fit")] = None
    dry_run: Annotated[bool, Option("Show the plan and its times. Train and store nothing.")] = (
        False
    )
    device: Device = "auto"
    workers: Workers = None
    storage: Storage = None
