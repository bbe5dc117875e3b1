"""Options that several requests have."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from search.requests.base import Option, Request, as_list, as_path
from spaces.errors import InputError
from spaces.experiment import Precision

DATA, EXPERIMENT = "Data", "Experiment"  # panels of --help


def beside(path: str, folder: Path) -> Path:
    return folder / Path(path).expanduser()


def parse_settings(given: Any) -> Any:
    """Take a mapping as it is, and read a list of KEY=VALUE."""
    if isinstance(given, Mapping):
        return given
    settings: dict[str, str] = {}
    for assignment in map(str, as_list(given)):
        key, equals, value = map(str.strip, assignment.partition("="))
        if not equals:
            raise InputError(f"--set takes KEY=VALUE, such as lr=0.05, not {assignment!r}.")
        if settings.setdefault(key, value) != value:
            raise InputError(f"--set gives {key} two values: {settings[key]} and {value}.")
    return settings


Storage = Annotated[
    str | None,
    Option(
        "The database: postgresql://USER:PASSWORD@HOST/DATABASE or sqlite:///FILE.",
        metavar="URL",
        default_text="$SEARCH_STORAGE, else fscil-search.db in this folder",
    ),
]
Device = Annotated[str, Option("auto (the GPUs, else the CPU), cpu, cuda or cuda:N.")]
Workers = Annotated[
    int | None,
    Option("Local workers; 0 only queues.", default_text="one a GPU, else by cores and memory"),
]
PrecisionOption = Annotated[
    Precision,
    Option(
        "mixed is 16 bits where the device is fast in them.",
        panel=EXPERIMENT,
        parse=lambda given: "mixed" if given == "bfloat16" else given,  # as saved recipes have it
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
            parse=as_list,
            locate=beside,
        ),
    ] = None

    @property
    def plugin_files(self) -> list[Path]:
        paths = (Path(file).expanduser().absolute() for file in self.plugins or ())
        return list(dict.fromkeys(paths))


@dataclass(frozen=True, kw_only=True)
class WithDataRoot(Request):
    data_root: Annotated[
        str | Path | None,
        Option(
            "Where this machine keeps its datasets.",
            metavar="DIR",
            panel=DATA,
            parse=as_path,
            locate=beside,
        ),
    ] = None

    @property
    def data_folder(self) -> Path | None:
        return None if self.data_root is None else Path(self.data_root).expanduser().absolute()
