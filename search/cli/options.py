"""Options that several commands share, and the experiment file that can stand in for them."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option

from search.api.experiment_file import ExperimentFile
from spaces import experiment
from spaces.errors import InputError
from spaces.settings import Params

_EXPERIMENT, _DATA = "Experiment", "Data"


def _load_config(context: Context, path: Path | None) -> Path | None:
    """The file's values become defaults, so flags override them and both are checked alike."""
    if path is not None:
        group = context.find_root().command
        commands = [getattr(group, "commands")[name] for name in ("start", "run", "benchmark")]  # noqa: B009
        flags = dict.fromkeys(param.name for command in commands for param in command.params)
        known = [flag for flag in flags if flag not in ("config", "settings", "as_json", "save")]
        context.obj = file = ExperimentFile.read(path, known)
        lists = {param.name for param in context.command.params if param.multiple}
        own, context.default_map = {param.name for param in context.command.params}, {}
        for flag, value in file.flags.items():
            if isinstance(value, list) and flag not in lists and flag in own:
                raise InputError(f"{path}: {flag} takes one value for this command.")
            context.default_map[flag] = (
                [value] if flag in lists and isinstance(value, str) else value
            )
        from trainers.data.catalog import locate
        from trainers.preparation import locate_weights

        paths = {"dataset": locate, "weights": locate_weights, "data_root": _beside}
        for flag, resolve in paths.items():
            if flag in file.flags:
                context.default_map[flag] = resolve(
                    _portable(str(file.flags[flag]), path.parent), path.parent
                )
    return path


def _portable(path: str, relative_to: Path) -> str:
    return path if (relative_to / path).exists() else path.replace("\\", "/")


def _beside(folder: str, relative_to: Path) -> str:
    return str(relative_to / Path(folder).expanduser())


def _absolute(folder: Path | None) -> Path | None:
    return folder and folder.expanduser().absolute()


def experiment_file(context: Context) -> ExperimentFile:
    return context.obj or ExperimentFile()


def unless_overridden(context: Context, flag: str, by: str) -> object:
    """Of two flags that exclude each other, one that is typed displaces the other from the file."""

    def is_typed(name: str) -> bool:
        return getattr(context.get_parameter_source(name), "name", None) == "COMMANDLINE"

    return None if is_typed(by) and not is_typed(flag) else context.params[flag]


Config = Annotated[
    Path | None,
    Option(
        metavar="FILE",
        help="An experiment file (TOML). Flags override it.",
        callback=_load_config,
        is_eager=True,
        rich_help_panel=_EXPERIMENT,
    ),
]
JointData = Annotated[
    experiment.JointData,
    Option(
        help="all lets test-scored runs train on the base images held out for validation.",
        rich_help_panel=_EXPERIMENT,
    ),
]
Objective = Annotated[str, Option(help="gacc_last, acc_last, base_acc, inc_acc or harmonic.")]
Validation = Annotated[
    experiment.Validation | None,
    Option(
        help="Validate new classes on their spare images, or rehearse with base classes.",
        show_default="spare where each new class has 5",
    ),
]
Workers = Annotated[
    int | None,
    Option(help="Local workers; 0 only queues.", show_default="one a GPU, else one a core"),
]
StudyName = Annotated[str, Argument(help="A study, as listed by `search status`.")]
DryRun = Annotated[bool, Option("--dry-run", help="Only print the plan and its cost.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
AsCsv = Annotated[bool, Option("--csv", help="Print CSV.")]
Save = Annotated[Path | None, Option(metavar="FILE", help="Write the model, for `search predict`.")]
AllImages = Annotated[
    bool, Option("--all-images", help="Train the saved model on the spare and test images too.")
]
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
        help="digits (a demo), cifar100, mini_imagenet, cub200 or a folder of your own.",
        rich_help_panel=_DATA,
    ),
]
DataRoot = Annotated[
    Path | None,
    Option(
        metavar="DIR",
        help="Where this machine keeps its datasets.",
        callback=_absolute,
        rich_help_panel=_DATA,
    ),
]


def _data_option(help: str, *names: str) -> Any:
    return Option(*names, help=help, show_default="by dataset", rich_help_panel=_DATA)


ImageSize = Annotated[int | None, _data_option("The side that images are trained at, in pixels.")]
Flip = Annotated[bool | None, _data_option("Mirror training images at random.", "--flip/--no-flip")]
Shots = Annotated[int | None, _data_option("Training images of each new class.")]
Ways = Annotated[int | None, _data_option("New classes in each session.")]
BaseClasses = Annotated[int | None, _data_option("How many classes the base session has.")]
NewClasses = Annotated[list[str] | None, _data_option("Their names, with commas between them.")]
SplitSeed = Annotated[int | None, _data_option("Draws other shots and validation images.")]
SkipBad = Annotated[
    bool, Option("--skip-bad", help="Leave out unreadable images.", rich_help_panel=_DATA)
]
Weights = Annotated[
    str | None,
    Option(
        help="Start from imagenet (torchvision's), a Hugging Face name, a file, or none.",
        show_default="imagenet for cub200, else none",
        rich_help_panel=_EXPERIMENT,
    ),
]
Backbone = Annotated[
    str | None,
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


def parse_settings(assignments: list[str] | None) -> Params:
    settings: Params = {}
    for assignment in assignments or []:
        key, equals, value = map(str.strip, assignment.partition("="))
        if not equals:
            raise InputError(f"--set takes KEY=VALUE, such as lr=0.05, not {assignment!r}.")
        if settings.setdefault(key, value) != value:
            raise InputError(f"--set gives {key} two values: {settings[key]} and {value}.")
    return settings
