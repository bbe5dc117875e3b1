"""Options that several commands share."""

from typing import Annotated

from typer import Argument, Option

from spaces import experiment
from spaces.errors import InputError

_EXPERIMENT = "Experiment"

StudyName = Annotated[str, Argument(help="A study, as listed by `search status`.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Storage = Annotated[
    str | None,
    Option(
        metavar="URL",
        help="postgresql://USER:PASSWORD@HOST/DATABASE or sqlite:///FILE.",
        show_default="$SEARCH_STORAGE, else fscil-search.db in this folder",
    ),
]
Device = Annotated[str, Option(help="auto (the GPUs, else the CPU), cpu, cuda or cuda:N.")]
Dataset = Annotated[
    str,
    Option(
        help="digits (a demo), or a folder with train/, test/ and index_list/.",
        rich_help_panel=_EXPERIMENT,
    ),
]
Backbone = Annotated[
    experiment.Backbone | None,
    Option(
        metavar="NAME",
        help="resnet20, resnet20-narrow, resnet8 or resnet18.",
        show_default="by dataset",
        rich_help_panel=_EXPERIMENT,
    ),
]
Epochs = Annotated[
    int | None,
    Option(help="Epochs of each training.", show_default="by dataset", rich_help_panel=_EXPERIMENT),
]
Precision = Annotated[
    experiment.Precision,
    Option(help="mixed is bfloat16 on GPUs that have it.", rich_help_panel=_EXPERIMENT),
]
Settings = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="KEY=VALUE",
        help="Fix a setting, such as lr=0.05 or ldam.scale=16. May be repeated.",
        rich_help_panel=_EXPERIMENT,
    ),
]


def parse_settings(assignments: list[str] | None) -> dict[str, str]:
    settings: dict[str, str] = {}
    for assignment in assignments or []:
        key, equals, value = map(str.strip, assignment.partition("="))
        if not equals:
            raise InputError(f"--set takes KEY=VALUE, such as lr=0.05, not {assignment!r}.")
        if settings.setdefault(key, value) != value:
            raise InputError(f"--set gives {key} two values: {settings[key]} and {value}.")
    return settings
