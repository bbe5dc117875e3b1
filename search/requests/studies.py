"""Requests about stored studies, and about the workers that train them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from search.requests.base import Option, Request, as_list
from search.requests.shared import (
    CLUSTERS,
    DEFAULT_WORKERS,
    AllImages,
    Device,
    NewModelFile,
    Storage,
    WithDataRoot,
    WithPlugins,
)
from spaces.errors import InputError
from storage.queue import LEASE_SECONDS

on_cluster = partial(Option, panel=CLUSTERS)
ROW = re.compile(r"(?:\[[^]]*\]|[^=])*")  # up to the first = outside teen[teen.alpha=0.6]
RankMetric = Literal["acc_last", "aacc", "gacc", "base_acc", "inc_acc", "gacc_last"]


@dataclass(frozen=True, kw_only=True)
class StatusRequest(Request):
    name: Annotated[str | None, Option("One study.", default_text="all", is_argument=True)] = field(
        default=None, kw_only=False
    )
    storage: Storage = None


@dataclass(frozen=True, kw_only=True)
class NamedRequest(Request):
    name: Annotated[str, Option("A study, as listed by `search status`.", is_argument=True)] = (
        field(kw_only=False)
    )
    storage: Storage = None


@dataclass(frozen=True, kw_only=True)
class RowRequest(NamedRequest):
    row: Annotated[
        str | None, Option("The row of a benchmark to save.", default_text="the best on validation")
    ] = None


@dataclass(frozen=True, kw_only=True)
class SaveRecipeRequest(RowRequest):
    recipe: Annotated[
        str | Path, Option("Write the recipe to this experiment file.", metavar="FILE")
    ] = field(kw_only=False)


@dataclass(frozen=True, kw_only=True)
class BestRequest(RowRequest):
    all_images: AllImages = False


@dataclass(frozen=True, kw_only=True)
class SaveModelRequest(BestRequest, WithDataRoot, WithPlugins):
    save: NewModelFile = field(kw_only=False)
    device: Device = "auto"


def _split_row(entry: str) -> tuple[str, str]:
    row = ROW.findall(entry)[0]
    return row.strip(), (row if row == entry else entry.removeprefix(f"{row}=")).strip()


def _parse_rows(given: Any) -> Any:
    """Take a mapping as it is, and read a list of ROW or ROW=LABEL."""
    if isinstance(given, Mapping):
        pairs = list(given.items())
    else:
        pairs = [_split_row(str(entry)) for entry in as_list(given)]
    rows: dict[str, Any] = {}
    for row, label in pairs:
        if row in rows:
            raise InputError(f"--row names {row!r} twice.")
        if not str(label).strip():
            raise InputError(f"--row gives {row!r} an empty label. Give ROW or ROW=LABEL.")
        rows[row] = label
    return rows


@dataclass(frozen=True, kw_only=True)
class ReportRequest(NamedRequest, WithDataRoot):
    out: Annotated[
        str | Path, Option("The folder for index.html, tables and figures.", metavar="DIR")
    ] = field(kw_only=False)
    companions: Annotated[
        Sequence[str] | None,
        Option(
            "Take trials, the ablation or the ladder from this study.",
            flags=("--with",),
            metavar="NAME",
        ),
    ] = None
    against: Annotated[
        str | Path | None,
        Option(
            "Another fit, to tell whether this one is really better. For a benchmark, another one "
            "or published scores, to compare the ranking with.",
            metavar="NAME|FILE.csv",
        ),
    ] = None
    published: Annotated[
        str | Path | None,
        Option("Published scores, to cite below the rows. They enter no test.", metavar="FILE.csv"),
    ] = None
    rank_by: Annotated[RankMetric, Option("The metric of that ranking.", metavar="METRIC")] = (
        "acc_last"
    )
    rows: Annotated[
        Mapping[str, str] | None,
        Option(
            "List this row next, under a label of your own if you give one. May be repeated.",
            flags=("--row",),
            metavar="ROW[=LABEL]",
            parse=_parse_rows,
        ),
    ] = None
    headline: Annotated[
        str | None,
        Option(
            "Open with this row, tested against its best rival.",
            metavar="ROW",
            default_text="the best on validation",
        ),
    ] = None


@dataclass(frozen=True, kw_only=True)
class DashboardRequest(Request):
    host: Annotated[str, Option("Any address but loopback needs SEARCH_DASHBOARD_PASSWORD.")] = (
        "127.0.0.1"
    )
    port: Annotated[int, Field(ge=0, le=65535), Option("0 takes a free port.")] = 8080
    storage: Storage = None


@dataclass(frozen=True, kw_only=True)
class LocalWorkerRequest(WithDataRoot, WithPlugins):
    """The options that Slurm and Ray pass on to the workers that they place."""

    study: Annotated[str | None, Option("Work on one study.", default_text="all")] = None
    device: Device = "auto"
    slots: Annotated[
        int | None,
        Field(ge=1),
        Option("Trials at once on each device.", default_text=DEFAULT_WORKERS),
    ] = None
    lease: Annotated[
        float,
        Field(ge=1, le=86_400),
        Option("After this much silence, others take its trial over.", metavar="SECONDS"),
    ] = LEASE_SECONDS
    exit_when_idle: Annotated[bool, Option("Exit once every study has finished.")] = False


@dataclass(frozen=True, kw_only=True)
class WorkerRequest(LocalWorkerRequest):
    common = ("storage", "study", "device", "slots", "exit_when_idle")

    storage: Storage = None
    slurm: Annotated[
        int | None, Field(ge=1, le=1000), on_cluster("Submit N workers to Slurm.", metavar="N")
    ] = None
    partition: Annotated[str | None, on_cluster("The Slurm partition.")] = None
    gpus: Annotated[
        int | None, Field(ge=0), on_cluster("GPUs for each Slurm job.", default_text="1")
    ] = None
    time: Annotated[
        str | None,
        on_cluster(
            "Each Slurm job's limit, as for sbatch. It is requeued when that is up.",
            default_text="4:00:00",
        ),
    ] = None
    ray: Annotated[
        str | None,
        on_cluster("Run a worker on each free GPU of this Ray cluster.", metavar="ADDRESS"),
    ] = None
