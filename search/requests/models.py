"""Requests about saved models, and about the parts that models are made of."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from pydantic import Field

from search.records import Learned
from search.requests.base import Option, as_list
from search.requests.shared import (
    ClassDepth,
    Device,
    FixedSettings,
    Fixes,
    LabelledImages,
    SkipBad,
    WithPlugins,
)

UNKNOWN_RATE = 0.05


@dataclass(frozen=True, kw_only=True)
class ModelRequest(WithPlugins):
    model: Annotated[str | Path, Option("A saved model's file.", is_argument=True)] = field(
        kw_only=False
    )


@dataclass(frozen=True, kw_only=True)
class LoadModelRequest(ModelRequest):
    device: Device = "auto"


@dataclass(frozen=True, kw_only=True)
class PredictRequest(LoadModelRequest):
    paths: Annotated[
        Sequence[str | Path], Option("Image files, or folders of them.", is_argument=True)
    ] = field(kw_only=False)
    top: Annotated[
        int, Field(ge=1), Option("Labels for each image.", flags=("--top", "--top-k"), metavar="K")
    ] = 1
    unknown: Annotated[
        float | None,
        Option(
            "Flag images that look like no class. About this share of known ones is flagged too, "
            "and more of classes with few shots.",
            metavar="RATE",
            default_text="none are flagged",
        ),
    ] = None
    skip_bad: SkipBad = False


@dataclass(frozen=True, kw_only=True)
class EvaluateRequest(LoadModelRequest):
    path: LabelledImages = field(kw_only=False)
    out: Annotated[
        str | Path | None,
        Option("Write a report to this folder, with pictures of the mistakes.", metavar="DIR"),
    ] = None
    against: Annotated[
        str | Path | None,
        Option("Another model, to tell whether this one is really better.", metavar="FILE"),
    ] = None
    fixes: Fixes = None
    class_depth: ClassDepth = None
    groups: Annotated[
        str | None,
        Option(
            "How to tell the scenes that the model knows, as in fit. none scores every image.",
            metavar="RULE",
            default_text="the model's own",
        ),
    ] = None
    skip_bad: SkipBad = False


@dataclass(frozen=True, kw_only=True)
class LearnRequest(ModelRequest):
    path: Annotated[
        str | Path | None,
        Option(
            "A folder with a folder of images for each class to learn, or a CSV file.",
            is_argument=True,
        ),
    ] = field(default=None, kw_only=False)
    # It has a default only because `path` before it has one.
    save: Annotated[
        str | Path | None,
        Option("Write the grown model to this new file. Required.", metavar="FILE"),
    ] = field(default=None, kw_only=False)
    forget: Annotated[
        Sequence[str] | None,
        Option("Remove this class and its images. May be repeated.", metavar="CLASS"),
    ] = None
    rename: Annotated[
        Sequence[str] | Mapping[str, str] | None,
        Option(
            "Rename a class, or merge it into another. May be repeated.",
            metavar="OLD=NEW",
            parse=lambda given: given if isinstance(given, Mapping) else as_list(given),
        ),
    ] = None
    fixes: Fixes = None
    class_depth: ClassDepth = None
    text_tower: Annotated[
        str | Path | None,
        Option(
            "The CLIP or SigLIP model that reads new names, for a model with --name-prior.",
            metavar="NAME",
            default_text="the model's own, from Hugging Face",
        ),
    ] = None
    device: Device = "auto"
    on_learned: Annotated[
        Callable[[Learned], object] | None,
        Option(
            "Called with a `Learned`: what has changed, and the estimate before and after.",
            on_command_line=False,
        ),
    ] = None


@dataclass(frozen=True, kw_only=True)
class ExportRequest(ModelRequest):
    onnx: Annotated[str | Path, Option("The new ONNX file to write.", metavar="FILE")] = field(
        kw_only=False
    )
    check: Annotated[
        str | Path | None,
        Option(
            "Compare the file with predict on these images, at best unseen and labelled.",
            metavar="FOLDER",
            default_text="only its arithmetic is checked, on sample photos",
        ),
    ] = None
    int8: Annotated[
        bool, Option("Write a smaller file, and say what it loses. It needs --check.")
    ] = False
    unknown: Annotated[
        float | None,
        Option(
            "The share of known images that the output unknown flags too.",
            metavar="RATE",
            default_text=f"{UNKNOWN_RATE}, if the model is calibrated and has no few-shot session",
        ),
    ] = None


@dataclass(frozen=True, kw_only=True)
class CheckMethodRequest(WithPlugins):
    method: Annotated[str, Option("A plugin's name, or any other method.", is_argument=True)] = (
        field(kw_only=False)
    )
    settings: FixedSettings = None


@dataclass(frozen=True, kw_only=True)
class ListRequest(WithPlugins):
    only: Annotated[
        str | None,
        Option("A name, or a kind.", metavar="NAME|KIND", default_text="all", is_argument=True),
    ] = field(default=None, kw_only=False)
