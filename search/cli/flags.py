"""Give a command the flags of its requests."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from inspect import Parameter
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

import typer

from search.cli.help import COMMON
from search.requests.base import REQUIRED, Option, Request
from search.requests.experiment_file import ExperimentFile
from search.requests.training import read_experiment_file

R = TypeVar("R", bound=Request)
Command = Callable[..., None]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
AsCsv = Annotated[bool, typer.Option("--csv", help="Print CSV.")]


def takes(request_type: type[Request], *others: type[Request]) -> Callable[[Command], Command]:
    """Call the command with a request, and then with its further parameters.

    Each of `others` adds its flags too. The command gets such a request if the flags that it
    requires were given, and else None.
    """
    declared = {
        name: option
        for kind in (request_type, *others)
        for name, option in kind.options().items()
        if option.on_command_line
    }
    options = {name: replace(declared.pop(name), panel=COMMON) for name in request_type.common}
    options |= declared

    def decorate(command: Command) -> Command:
        def parsed(context: typer.Context, **values: Any) -> None:
            flags = {name: values.pop(name) for name in options}
            typed = {name: value for name, value in flags.items() if _is_typed(context, name)}
            if "config" in typed:
                typed["config"] = context.obj
            more = (_build_if_asked(other, typed) for other in others)
            command(_build(request_type, typed), *more, **values)

        further = list(inspect.signature(command).parameters.values())[1 + len(others) :]
        parameters = [
            Parameter("context", Parameter.KEYWORD_ONLY, annotation=typer.Context),
            *(_parameter(o, o.name in request_type.options()) for o in options.values()),
            *(parameter.replace(kind=Parameter.KEYWORD_ONLY) for parameter in further),
        ]
        parsed.__name__, parsed.__doc__ = command.__name__, command.__doc__
        parsed.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        vars(parsed)["__signature__"] = inspect.Signature(parameters)
        return parsed

    return decorate


def _build(request_type: type[R], typed: Mapping[str, Any]) -> R:
    return request_type.build(
        {n: value for n, value in typed.items() if n in request_type.options()}
    )


def _build_if_asked(request_type: type[R], typed: Mapping[str, Any]) -> R | None:
    required = (name for name, o in request_type.options().items() if o.default is REQUIRED)
    return _build(request_type, typed) if all(name in typed for name in required) else None


def _is_typed(context: typer.Context, name: str) -> bool:
    return getattr(context.get_parameter_source(name), "name", None) == "COMMANDLINE"


def _parameter(option: Option, may_be_required: bool) -> Parameter:
    kind = option.types[0]
    # The request checks every value, so the parser only has to tell numbers and switches from text.
    word: Any = list[str] if option.is_list else kind if kind in (bool, int, float) else str
    shown: dict[str, Any] = {"help": option.described, "show_default": False}
    shown["metavar"] = option.metavar or _metavar(option)
    if option.is_argument:
        declaration = typer.Argument(**shown)
    else:
        flags = option.flags or (option.flag,)
        if kind is bool and option.default is not False:
            flags = ("/".join([*option.as_words(True), *option.as_words(False)]),)
        if option.name == "config":
            shown |= {"callback": _read_config, "is_eager": True}
        declaration = typer.Option(*flags, **shown, rich_help_panel=option.panel)
    default = None if option.default is REQUIRED and not may_be_required else option.default
    word = word | None if default is None else word
    annotation: Any = Annotated[word, declaration]
    return Parameter(option.name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _metavar(option: Option) -> str:
    kind = option.types[0]
    if get_origin(kind) is Literal:
        return "|".join(get_args(kind))
    return "N" if kind is int else option.name.rpartition("_")[2].upper()


def _read_config(context: typer.Context, path: str | None) -> str | None:
    """Read the experiment file before the other flags, since it may hold a required one."""
    if path is not None:
        file: ExperimentFile = read_experiment_file(path)
        required = (param.name for param in context.command.params if param.required)
        context.obj, context.default_map = file, {n: "" for n in required if n in file.flags}
    return path
