"""Options that several requests have."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from search.requests.base import Option, Request, as_list
from spaces.errors import InputError
from spaces.experiment import Precision

# The groups of --help, in their order.
SEARCH, SELECTION, DATA, EXPERIMENT = "Search", "Choosing the best", "Data", "Experiment"
SESSIONS, REPLICATES = "Classes and sessions", "Class orders and shots"
MACHINES, CLUSTERS = "Devices and database", "Slurm and Ray"
PANELS = (SEARCH, SELECTION, DATA, SESSIONS, REPLICATES, EXPERIMENT, MACHINES, CLUSTERS)


def beside(path: str, folder: Path) -> Path:
    return folder / path


def parse_settings(given: Any, flag: str = "--set") -> Any:
    """Take a mapping as it is, and read a list of KEY=VALUE."""
    if isinstance(given, Mapping):
        return given
    settings: dict[str, str] = {}
    for assignment in map(str, as_list(given)):
        key, equals, value = map(str.strip, assignment.partition("="))
        if not equals:
            raise InputError(f"{flag} takes KEY=VALUE, such as lr=0.05, not {assignment!r}.")
        if settings.setdefault(key, value) != value:
            raise InputError(f"{flag} gives {key} two values: {settings[key]} and {value}.")
    return settings


def _check_device(given: object) -> object:
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", str(given)):
        raise InputError(f"Unknown device {given!r}. Choose from: auto, cpu, cuda, cuda:N.")
    return given


DEFAULT_WORKERS = "one a GPU, else by cores and memory"
CENTRE_CROP = "Crop photos: to their centre for scoring, and at random for training."
Storage = Annotated[
    str | None,
    Option(
        "The database: postgresql://USER:PASSWORD@HOST/DATABASE or sqlite:///FILE.",
        metavar="URL",
        default_text="$SEARCH_STORAGE, else fscil-search.db in this folder",
        panel=MACHINES,
    ),
]
Device = Annotated[
    str,
    Option(
        "auto (the GPUs, else the CPU), cpu, cuda or cuda:N.", panel=MACHINES, parse=_check_device
    ),
]
Workers = Annotated[
    int | None,
    Field(ge=0),
    Option("Local workers; 0 only queues.", default_text=DEFAULT_WORKERS, panel=MACHINES),
]
NewModelFile = Annotated[str | Path, Option("Write the model to this new file.", metavar="FILE")]
LabelledImages = Annotated[
    str | Path,
    Option("A folder with a folder of images for each class, or a CSV file.", is_argument=True),
]
PrecisionOption = Annotated[
    Precision,
    Option(
        "mixed is 16 bits where the device is fast in them.",
        panel=EXPERIMENT,
        parse=lambda given: "mixed" if given == "bfloat16" else given,  # as saved recipes have it
    ),
]
ClassDepth = Annotated[
    int | None,
    Field(ge=1),
    Option(
        "How many folders deep the classes lie: 2 for alphabet/character/*.png.",
        default_text="1, or a saved model's own",
        panel=DATA,
    ),
]
Groups = Annotated[
    str,
    Option(
        "How to tell images of one scene, which no split may part: auto (by the pictures, and a "
        "table's column group), pictures, column, subfolders, none, or a regular expression for "
        "the part of a file's name that they share.",
        metavar="RULE",
        panel=DATA,
    ),
]
Fixes = Annotated[
    Sequence[str | Path] | None,
    Option(
        "A table of path,label that corrects labels, as from a report. May be repeated.",
        metavar="FILE.csv",
        panel=DATA,
    ),
]
SkipBad = Annotated[bool, Option("Leave out unreadable images.", panel=DATA)]
AllImages = Annotated[bool, Option("Train the saved model on the spare and test images too.")]
FixedSettings = Annotated[
    Mapping[str, Any] | None,
    Option(
        "Fix a setting, such as lr=0.05 or ldam.scale=16. May be repeated.",
        flags=("--set",),
        metavar="KEY=VALUE",
        panel=EXPERIMENT,
        in_file=False,
        parse=parse_settings,
    ),
]


@dataclass(frozen=True, kw_only=True)
class WithPlugins(Request):
    plugins: Annotated[
        Sequence[str | Path] | None,
        Option(
            "A Python file with your own methods. May be repeated.",
            flags=("--plugin",),
            metavar="FILE.py",
            locate=beside,
        ),
    ] = None

    @property
    def plugin_files(self) -> list[Path]:
        paths = (Path(file).absolute() for file in self.plugins or ())
        return list(dict.fromkeys(paths))


@dataclass(frozen=True, kw_only=True)
class WithDataRoot(Request):
    data_root: Annotated[
        str | Path | None,
        Option("Where this machine keeps its datasets.", metavar="DIR", panel=DATA, locate=beside),
    ] = None

    @property
    def data_folder(self) -> Path | None:
        return None if self.data_root is None else Path(self.data_root).absolute()
